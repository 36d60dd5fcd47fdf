"""Settings, the study that owns an experiment's state, and the runner that drives it."""
