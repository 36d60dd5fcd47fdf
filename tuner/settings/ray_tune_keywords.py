"""Ray Tune's spellings of `run()`'s keywords: those that have a translation, and what to do without the rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tuner.errors import InputError, brief

ALTERNATIVES = {
    "param_space": "Use config.",
    "search_space": "Use config.",
    "space": "Use config.",
    "n_trials": "Use num_samples.",
    "log_to_file": "Leave it out: what a trial prints always goes to output.log in its folder.",
    "sync_config": "Leave it out: checkpoints reach the driver's folder by themselves.",
    "storage_filesystem": "Give a folder, or an s3://, gs:// or az:// URI, as storage_path.",
    "upload_dir": "Give the bucket's URI as storage_path.",
    "restore": "Pass the checkpoint's path in config, and load it in the trial.",
    "resume_config": "Use resume, resume_errored and restart_errored.",
    "trial_dirname_creator": "Use trial_name_creator: folders are named by trial id, and trial.path gives each.",
    "chdir_to_trial_dir": "Call os.chdir(tuner.get_context().get_trial_dir()) in the trial.",
    "export_formats": "Export the model from analysis.best_checkpoint.",
    "loggers": 'Use callbacks, as in callbacks=["tensorboard"].',
    "queue_trials": "Leave it out: trials wait for resources by themselves.",
    "sync_to_driver": "Leave it out: checkpoints reach the driver's folder by themselves.",
    "sync_on_checkpoint": "Leave it out: checkpoints reach the driver's folder by themselves.",
    "sync_to_cloud": "Give the bucket's URI as storage_path.",
    "global_checkpoint_period": "Leave it out: every result is saved as it arrives.",
    "checkpoint_frequency": "Use checkpoint_freq.",
    "num_to_keep": "Use keep_checkpoints_num.",
    "trial_executor": 'Use executor, which is "ray" or "inline".',
    "ray_auto_init": "Leave it out: a Ray that your script has started is used, and otherwise one is started.",
    "return_trials": "Leave it out, and use analysis.trials.",
    "with_server": "Use `tuner dashboard` on the experiment's folder.",
    "server_port": "Use `tuner dashboard` on the experiment's folder.",
    "search_algorithm": "Use search_alg.",
    "resources": "Use resources_per_trial.",
}
UNSUPPORTED_HOOKS = {
    "on_step_begin": "on_trial_result",
    "on_step_end": "on_trial_result",
    "on_trial_save": "on_checkpoint",
    "on_trial_restore": "on_trial_start, where trial.checkpoint is set",
    "on_trial_recover": "on_trial_start, where trial.num_failures is above 0",
}
_RESUME_SUFFIXES = {"ERRORED": "resume_errored", "RESTART_ERRORED": "restart_errored"}


def translated(keywords: Mapping[str, Any]) -> dict[str, Any]:
    result = {name: value for name, value in keywords.items() if not _asks_for_nothing(name, value)}
    if "run_or_experiment" in result:
        result["trainable"] = result.pop("run_or_experiment")
    if (checkpoints := result.pop("checkpoint_config", None)) is not None:
        for name, value in _checkpoint_settings(checkpoints).items():
            if result.setdefault(name, value) != value:
                raise InputError("differs from what checkpoint_config says. Give one.", (name,))
    word, _, suffix = str(result.get("resume")).upper().partition("+")
    if word == "AUTO" and suffix in _RESUME_SUFFIXES:
        result.update({"resume": "auto", _RESUME_SUFFIXES[suffix]: True})
    if isinstance(mode := result.get("fail_fast"), str) and mode.lower() == "raise":
        raise InputError('cannot be "raise". Use True, and executor="inline" to debug the trial.', ("fail_fast",))
    return result


def _asks_for_nothing(name: str, value: Any) -> bool:
    """Whether an unsupported keyword is switched off, or asks for what tuner always does."""
    return name in ALTERNATIVES and (value is None or value is False or (value is True and name == "log_to_file"))


def _checkpoint_settings(config: Any) -> dict[str, Any]:
    fields = dict(config if isinstance(config, Mapping) else getattr(config, "__dict__", None) or {"": config})
    kept, name = fields.pop("num_to_keep", None), fields.pop("checkpoint_score_attribute", None)
    order = fields.pop("checkpoint_score_order", "max")
    settings = {
        "keep_checkpoints_num": kept,
        "checkpoint_score_attr": f"{order}-{name}" if name else kept and "training_iteration",
        "checkpoint_freq": fields.pop("checkpoint_frequency", 0) or None,
        "checkpoint_at_end": fields.pop("checkpoint_at_end", None),
    }
    if order not in ("min", "max") or any(not str(key).startswith("_") for key in fields):
        rule = 'a CheckpointConfig, with a checkpoint_score_order of "min" or "max"'
        raise InputError(f"must be {rule}, got {brief(config, 200)}.", ("checkpoint_config",))
    return {name: value for name, value in settings.items() if value is not None}
