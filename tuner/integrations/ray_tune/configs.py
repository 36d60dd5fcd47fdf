"""Ray Tune's config classes. They only carry settings to `run()`, which checks them."""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.model.resources import Resources
from tuner.model.trial import Trial


@dataclass
class TuneConfig:
    """Holds the settings of the search for a `Tuner`. Each field is the keyword of `run()` with the same name.

    `trial_dirname_creator` and `chdir_to_trial_dir` are not supported. Using either gives an error that says what to
    do instead.
    """

    mode: str | Sequence[str] | None = None
    metric: str | Sequence[str] | None = None
    search_alg: Any = None
    scheduler: Any = None
    num_samples: int = 1
    max_concurrent_trials: int | None = None
    time_budget_s: float | datetime.timedelta | None = None
    reuse_actors: bool | None = None
    trial_name_creator: Callable[[Trial], str] | None = None
    trial_dirname_creator: Callable[[Trial], str] | None = None
    chdir_to_trial_dir: bool | None = None
    scope: str | None = None
    warm_start: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None
    allow_changes: bool | None = None


@dataclass
class CheckpointConfig:
    """Says when a class trainable is saved, and which of each trial's checkpoints are kept.

    The best `num_to_keep` by `checkpoint_score_attribute` are kept, or the latest if no attribute is given.
    """

    num_to_keep: int | None = None
    checkpoint_score_attribute: str | None = None
    checkpoint_score_order: str = "max"
    checkpoint_frequency: int = 0
    checkpoint_at_end: bool | None = None


@dataclass
class FailureConfig:
    """Says how often a failed trial is retried, and when failures stop the experiment.

    Each field is the keyword of `run()` with the same name.
    """

    max_failures: int = 0
    fail_fast: bool = False
    max_consecutive_failures: int | None = None


@dataclass
class RunConfig:
    """Holds the settings of a `Tuner` for storage, stopping and output.

    The fields of `failure_config` and the other fields are passed to `run()` as keywords. `storage_filesystem` and
    `sync_config` are not supported, and what a trial prints is always kept, whatever `log_to_file` says.
    """

    name: str | None = None
    storage_path: str | os.PathLike[str] | None = None
    storage_filesystem: Any = None
    failure_config: FailureConfig | None = None
    checkpoint_config: CheckpointConfig | None = None
    sync_config: Any = None
    verbose: int | None = None
    stop: Any = None
    callbacks: Sequence[Any] | None = None
    progress_reporter: Any = None
    log_to_file: Any = False
    local_dir: str | os.PathLike[str] | None = None
    trial_output: bool | None = None


class PlacementGroupFactory(Resources):
    """Describes a trial's resources as bundles. The first is the trial's own, and the rest are for its workers."""

    def __init__(self, bundles: Sequence[Mapping[str, float]], strategy: str = "PACK") -> None:
        parsed = Resources.parse({"bundles": bundles, "strategy": strategy})
        super().__init__(parsed.bundles, parsed.strategy)
