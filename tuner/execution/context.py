"""What `tuner.get_context()` gives."""

from __future__ import annotations

import os
from dataclasses import dataclass

from tuner.model.resources import Resources


@dataclass(frozen=True)
class TrialContext:
    """Facts about the running trial. Outside a trial they have harmless defaults."""

    _trial_id: str = "default"
    _experiment_name: str = "default"
    _folder: str = "."
    _resources: Resources | None = None
    _seed: int = 0
    _trial_name: str | None = None
    _world_rank: int = 0
    _world_size: int = 1
    _local_rank: int = 0
    _device: str | None = None

    def get_trial_id(self) -> str:
        return self._trial_id

    def get_trial_name(self) -> str:
        return self._trial_name or self._trial_id

    def get_experiment_name(self) -> str:
        return self._experiment_name

    def get_trial_dir(self) -> str:
        """A folder for the trial's own files, inside the experiment's."""
        os.makedirs(self._folder, exist_ok=True)
        return os.path.abspath(self._folder)

    def get_trial_resources(self) -> Resources:
        """Has `bundles` and `required_resources`; `resources["cpu"]` is the total of one kind."""
        return self._resources or Resources.parse({})

    def get_seed(self) -> int:
        """Differs between trials, and stays the same when a trial restarts."""
        return self._seed

    def get_world_rank(self) -> int:
        """Under `data_parallel`; elsewhere a trial is rank 0 of 1."""
        return self._world_rank

    def get_world_size(self) -> int:
        return self._world_size

    def get_local_rank(self) -> int:
        """With GPUs, the index of the rank's own among those that it sees. Without, its place on this node."""
        return self._local_rank

    def get_device(self) -> str:
        """As the back end names it: "cuda:N" for the local rank N, or "cpu", unless that is TensorFlow."""
        return self._device or ("cuda:0" if self.get_trial_resources().bundles[0].get("GPU") else "cpu")
