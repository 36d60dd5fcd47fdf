"""What a scheduler can decide about a trial."""

from __future__ import annotations

from enum import Enum
from typing import Any

import msgspec


class StrEnum(str, Enum):
    """An enum whose members are their text, also when printed."""

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


class Action(StrEnum):
    """What a scheduler can do with a trial after a result. Each member is equal to its name as a string."""

    CONTINUE = "CONTINUE"
    STOP = "STOP"
    PAUSE = "PAUSE"
    EXPLOIT = "EXPLOIT"


class Decision(msgspec.Struct, frozen=True, omit_defaults=True):
    """A scheduler's action, with a `reason` in words that `tuner explain` and `Trial.stop_detail` show.

    `EXPLOIT` restarts the trial with `config`, from the latest checkpoint of the trial whose number is `donor`. `save`
    asks a class trainable for a checkpoint of this result, so that the trial can be a donor later.
    """

    action: Action
    reason: str = ""
    donor: int | None = None
    config: dict[Any, Any] | None = None
    save: bool = False


CONTINUE = Decision(Action.CONTINUE)
