"""The shared words: trials, events, decisions, checkpoints, and what an executor must offer."""
