"""The experiment's folder: its record, journal, lock and checkpoints."""
