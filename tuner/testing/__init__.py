"""The conformance suites that tuner's own plug-ins pass, for you to run on yours."""

from tuner.testing.schedulers import SCHEDULER_CHECKS, check_scheduler
from tuner.testing.searchers import SEARCHER_CHECKS, check_searcher

__all__ = ["SCHEDULER_CHECKS", "SEARCHER_CHECKS", "check_scheduler", "check_searcher"]
