"""No early stopping."""

from tuner.schedulers.base import TrialScheduler


class FIFOScheduler(TrialScheduler):
    """Runs every trial to its end, in the order they were created."""
