"""What `tuner.get_context()` gives."""

from __future__ import annotations

import os
from dataclasses import dataclass

from tuner.model.resources import Resources


@dataclass(frozen=True)
class TrialContext:
    """Facts about the running trial, as `tuner.get_context()` returns them.

    Outside a trial they have harmless defaults.
    """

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
        """Return the trial's id, such as `t00003`."""
        return self._trial_id

    def get_trial_name(self) -> str:
        """Return the name that `trial_name_creator` gave the trial, or else its id."""
        return self._trial_name or self._trial_id

    def get_experiment_name(self) -> str:
        """Return the name of the experiment's folder."""
        return self._experiment_name

    def get_trial_dir(self) -> str:
        """Return the path of a folder for the trial's own files, which are kept with the experiment."""
        os.makedirs(self._folder, exist_ok=True)
        return os.path.abspath(self._folder)

    def get_trial_resources(self) -> Resources:
        """Return the resources that the trial asked for.

        The result has `bundles` and `required_resources`, and `resources["cpu"]` gives the total of one kind.
        """
        return self._resources or Resources.parse({})

    def get_seed(self) -> int:
        """Return a seed that differs between trials, and stays the same when a trial restarts."""
        return self._seed

    def get_world_rank(self) -> int:
        """Return this process's rank under `data_parallel`. In any other trial it is 0."""
        return self._world_rank

    def get_world_size(self) -> int:
        """Return the number of ranks that train under `data_parallel`. In any other trial it is 1."""
        return self._world_size

    def get_local_rank(self) -> int:
        """Return the index of this rank's own GPU among those that it sees.

        Without GPUs, return the rank's place among the ranks on its node.
        """
        return self._local_rank

    def get_device(self) -> str:
        """Return the device to train on: `"cuda:N"` for the local rank N, or `"cpu"` without a GPU.

        With the TensorFlow back end of `data_parallel`, it is `"/GPU:0"` or `"/CPU:0"`.
        """
        return self._device or ("cuda:0" if self.get_trial_resources().bundles[0].get("GPU") else "cpu")
