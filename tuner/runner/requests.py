"""Takes the requests that `tuner stop`, `tuner add` and `tuner set` have left in the store's inbox."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from tuner.errors import InputError
from tuner.model.events import Requested
from tuner.study.core import StudyCore
from tuner.study.requests import accept, checked_request


def accepted_requests(study: StudyCore, is_stopping: Callable[[], bool]) -> Iterator[Requested]:
    """Journal and yield each valid request, and tell the sender of any other why it is refused.

    `is_stopping` is asked for each, since the request before it may have stopped the run.
    """
    inbox = study.store.inbox
    for name, data in inbox.take():
        try:
            request = checked_request(study, name, data)
            if not request.stop and not request.stop_trials and (is_stopping() or study.only):
                raise InputError(f"It {'only extends trials' if study.only else 'is stopping'}. Resume it afterwards.")
        except InputError as error:
            inbox.close(name, refusal=str(error))
            continue
        accept(study, request)
        study.store.after_sync(partial(inbox.close, name))
        yield request
