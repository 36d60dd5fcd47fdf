"""No early stopping."""

from tuner.schedulers.base import TrialScheduler


class FIFOScheduler(TrialScheduler):
    """The default scheduler runs every trial to its end, in the order in which the trials were created."""
