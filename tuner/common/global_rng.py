"""Guards for code that draws from the global generators of `random` and numpy.

Such code reaches them in many ways, as scipy's `rvs` does, so only seeding the real ones makes it reproducible.
Meanwhile the calls of other threads go to stand-ins, which carry the streams on and then hand them back.
"""

from __future__ import annotations

import functools
import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

_PYTHON: random.Random = vars(random)["_inst"]
_NUMPY: np.random.RandomState = vars(np.random.mtrand)["_rand"]


class _Loan(NamedTuple):
    is_borrower: Callable[[], bool]
    stand_ins: dict[object, Any]  # by the generator that each stands for


_loan: _Loan | None = None
_borrowing = threading.RLock()  # one borrower at a time
_switching = threading.RLock()  # no call may fall between the copy of a state and the switch to that copy


@contextmanager
def global_generators_restored() -> Iterator[None]:
    """Afterwards the generators have the state that they had before."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def global_generators_seeded(rng: np.random.Generator) -> Iterator[None]:
    """Meanwhile this thread's draws from the generators follow from `rng`."""
    with global_generators_borrowed():
        seed = int(rng.integers(2**32))
        random.seed(seed)
        np.random.seed(seed)
        yield


@contextmanager
def global_generators_borrowed(is_helper: Callable[[], bool] | None = None) -> Iterator[None]:
    """This thread, and those where `is_helper()` is true, may seed and draw without changing any other's stream."""
    global _loan
    with _borrowing, ExitStack() as stack:
        if _loan:
            stack.enter_context(global_generators_restored())
            yield
            return
        owner, bits = threading.get_ident(), _NUMPY._bit_generator
        python, numpy = _stand_ins(type(bits))
        stack.enter_context(_calls_routed())
        with _switching:
            # A thread that holds numpy's generator itself, as scikit-learn does, cannot be routed. So it waits.
            if is_helper is None and isinstance(bits.lock, type(_switching)):  # older numpy's is not reentrant
                stack.enter_context(bits.lock)
            python.setstate(_PYTHON.getstate())
            numpy.set_state(_NUMPY.get_state(legacy=False))
            stand_ins: dict[object, Any] = {_PYTHON: python, _NUMPY: numpy}
            _loan = _Loan(lambda: threading.get_ident() == owner or bool(is_helper and is_helper()), stand_ins)
        try:
            yield
        finally:
            with _switching:
                _PYTHON.setstate(python.getstate())
                _NUMPY.set_state(numpy.get_state(legacy=False))
                _loan = None


@functools.cache
def _stand_ins(bit_generator: type[Any]) -> tuple[random.Random, np.random.RandomState]:
    return random.Random(), np.random.RandomState(bit_generator())


@contextmanager
def _calls_routed() -> Iterator[None]:
    routes = [route for route in _ROUTES if getattr(route.holder, route.name) == route.original]  # not a user's patch
    for holder, name, _, routed in routes:
        setattr(holder, name, routed)
    try:
        yield
    finally:
        for holder, name, original, _ in routes:
            setattr(holder, name, original)


class _Route(NamedTuple):
    holder: object
    name: str
    original: Callable[..., Any]
    routed: Callable[..., Any]


def _route(holder: object, name: str, generator: object) -> _Route:
    original = getattr(holder, name)

    @functools.wraps(original)
    def routed(*args: Any, **kwargs: Any) -> Any:
        with _switching:
            function = getattr(_loan.stand_ins[generator], name) if _loan and not _loan.is_borrower() else original
            return function(*args, **kwargs)

    return _Route(holder, name, original, routed)


_ROUTES = [
    *(_route(np.random, name, _NUMPY) for name in np.random.__all__ if hasattr(_NUMPY, name)),
    *(_route(random, name, _PYTHON) for name in random.__all__ if hasattr(_PYTHON, name)),
    # What `from random import shuffle` gave ends in one of these two.
    *(_route(_PYTHON, name, _PYTHON) for name in ("random", "getrandbits")),
]


def _forget_loan() -> None:
    """In a forked child the borrower's thread is gone, and would never release its locks."""
    global _loan, _borrowing, _switching
    if _loan and not _loan.is_borrower():
        _NUMPY._bit_generator.lock._at_fork_reinit()  # type: ignore[attr-defined]
    _loan, _borrowing, _switching = None, threading.RLock(), threading.RLock()


os.register_at_fork(after_in_child=_forget_loan)
