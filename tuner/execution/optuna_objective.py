"""An unchanged Optuna objective as a trainable."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from tuner.errors import InputError, brief, needs_package
from tuner.execution import import_by_name


class OptunaObjective(functools.partial[Any]):
    """A `partial`, so that whatever looks for the user's code inside a trainable finds the objective."""

    def __call__(self, /, config: Any, **parameters: Any) -> Any:
        from tuner.execution.optuna_trial import run_objective

        return run_objective(functools.partial(self.func, *self.args, **{**self.keywords, **parameters}))

    def __reduce__(self) -> Any:
        return _restored, (self.func, self.args, self.keywords)


def from_optuna(objective: Callable[..., Any]) -> Callable[..., Any]:
    """Turn an Optuna objective, `objective(trial)`, into a trainable.

    The search needs no `config`, since the objective's `suggest_*` calls define the space. The value that the objective
    returns becomes the metric `value`.
    """
    if not callable(objective) or isinstance(objective, type):
        raise InputError(f"from_optuna needs the objective, a function of the trial; got {brief(objective)}.")
    with needs_package("optuna"):
        import optuna  # noqa: F401
    return objective if isinstance(objective, OptunaObjective) else OptunaObjective(objective)


def reference_to_objective(reference: str) -> str:
    """The name under which a folder keeps the trainable, given that of the objective."""
    source, attribute = import_by_name.split_reference(reference)
    return f"{source}:from_optuna({attribute})"


def load_trainable(reference: str) -> Any:
    wrapped = re.fullmatch(r"(.*):from_optuna\((.*)\)", reference)
    return from_optuna(import_by_name.load(":".join(wrapped.groups()))) if wrapped else import_by_name.load(reference)


def _restored(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> OptunaObjective:
    """Optuna is imported along with the trainable, so once for a worker and not in each trial."""
    import tuner.execution.optuna_trial  # noqa: F401

    return OptunaObjective(function, *arguments, **keywords)
