"""A parent run for the experiment, with a child run for each trial."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.analysis.results import Results
from tuner.errors import needs_package
from tuner.integrations.loggers.async_logger import AsyncLogger, Entry, TrialSnapshot
from tuner.model.objective import show_value
from tuner.model.trial import UNFINISHED

_IDENTITY_TAG, _TRIAL_TAG, _PARENT_TAG = "tuner.experiment", "tuner.trial_id", "mlflow.parentRunId"
_STEP = "training_iteration"
_MAX_TEXT = 500
_MAX_BATCH = 1000  # metrics in one request


class MLflowCallback(AsyncLogger):
    """Logs the experiment to MLflow as a parent run, with a child run for each trial.

    `tracking_uri` defaults to MLflow's own. `experiment_name` defaults to `MLFLOW_EXPERIMENT_NAME`, and then to the
    name of tuner's experiment. Every run gets the `tags`.
    """

    def __init__(
        self, tracking_uri: str | None = None, experiment_name: str | None = None, tags: Mapping[str, Any] | None = None
    ) -> None:
        with needs_package("mlflow"):
            importlib.import_module("mlflow")
        self._uri, self._name = tracking_uri, experiment_name
        self._tags = {str(name): str(value) for name, value in (tags or {}).items()}
        self._spec = {"type": "mlflow", "tracking_uri": tracking_uri, "experiment_name": experiment_name, "tags": tags}

    def _connect(self, results: Results) -> set[str]:
        from mlflow import MlflowClient

        self._client = client = MlflowClient(self._uri)
        # It prints two links for each run that ends. Its switch for that would also reach the user's own runs.
        client._tracking_client._log_url = lambda run_id: None
        own_name = os.path.basename(results.location)
        name = self._name or os.environ.get("MLFLOW_EXPERIMENT_NAME") or own_name
        existing = client.get_experiment_by_name(name)
        self._experiment_id = existing.experiment_id if existing else client.create_experiment(name)
        # It survives a move of the folder, and differs from a later experiment of the same name.
        self._began = next(results.events()).time
        identity = f"{results.manifest.seed}-{self._began}"
        parent = next(self._runs_tagged(_IDENTITY_TAG, identity), None)
        self._parent_id = (
            parent.info.run_id if parent else self._create(own_name, {_IDENTITY_TAG: identity}, self._began)
        )
        client.update_run(self._parent_id, status="RUNNING")
        children = {run.data.tags.get(_TRIAL_TAG): run for run in self._runs_tagged(_PARENT_TAG, self._parent_id)}
        self._run_ids = {trial_id: run.info.run_id for trial_id, run in children.items()}
        self._params = {trial_id: run.data.params for trial_id, run in children.items()}
        self._steps = {trial_id: int(run.data.metrics.get(_STEP, 0)) for trial_id, run in children.items()}
        return {trial_id for trial_id, run in children.items() if run.info.status in ("FINISHED", "FAILED")}

    def _begin(self, trial: TrialSnapshot, entries: list[Entry]) -> None:
        from mlflow.entities import Param

        key = trial.trial_id
        params = {_allowed(name): _as_text(value) for name, value in trial.config.items()}
        has_changed = any(params.get(name, old) != old for name, old in self._params.get(key, {}).items())
        # MLflow can neither take a metric back nor change a parameter, so the run is replaced.
        if self._steps.get(key, 0) > len(entries) or has_changed:
            self._client.delete_run(self._run_ids.pop(key))
        if key not in self._run_ids:
            self._run_ids[key] = self._create(
                trial.name, {_PARENT_TAG: self._parent_id, _TRIAL_TAG: key}, trial.started
            )
            self._steps[key] = 0
        else:
            self._client.update_run(self._run_ids[key], status="RUNNING")
        self._params[key] = params
        self._client.log_batch(self._run_ids[key], params=[Param(*item) for item in params.items()])
        self._log(key, entries[self._steps[key] :])

    def _append(self, trial_id: str, entry: Entry) -> None:
        self._log(trial_id, [entry])

    def _finish(self, trial: TrialSnapshot) -> None:
        self._log(trial.trial_id, [trial.best] if trial.best else [])
        self._client.set_tag(self._run_ids[trial.trial_id], "tuner.stop_detail", trial.detail[:_MAX_TEXT])
        status = "FAILED" if trial.has_failed else "FINISHED"
        self._client.set_terminated(self._run_ids[trial.trial_id], status, _ms(trial.ended))

    def _disconnect(self, results: Results) -> None:
        state = results.state
        for status in UNFINISHED:
            for trial in state.by_status[status].values():
                if trial.trial_id in self._run_ids:
                    ended = self._ended.get(trial.trial_id, trial.created.time)
                    self._client.set_terminated(self._run_ids[trial.trial_id], "KILLED", _ms(ended))
                    self._note_progress()
        last = _ms(max(self._ended.values(), default=self._began))
        if len(state.objective) == 1 and (ranking := results.ranking):
            value = state.objective.value(ranking[0].scores[0])
            self._client.log_metric(
                self._parent_id, _allowed(f"best_{results.manifest.metric[0]}"), value, last, step=len(state.trials)
            )
            self._client.set_tag(self._parent_id, "tuner.best_trial", ranking[0].trial.trial_id)
            self._client.set_tag(self._parent_id, "tuner.best_iteration", ranking[0].row.iteration)
        self._client.set_terminated(self._parent_id, "FINISHED" if state.is_complete else "KILLED", last)

    def _create(self, name: str, tags: dict[str, str], at: float) -> str:
        return str(self._client.create_run(self._experiment_id, _ms(at), {**self._tags, **tags}, name).info.run_id)

    def _log(self, trial_id: str, entries: list[Entry]) -> None:
        from mlflow.entities import Metric

        metrics = [
            Metric(_allowed(name), float(value), _ms(entry.time), entry.iteration)
            for entry in entries
            for name, value in entry.values.items()
        ]
        for start in range(0, len(metrics), _MAX_BATCH):
            self._client.log_batch(self._run_ids[trial_id], metrics=metrics[start : start + _MAX_BATCH])
            self._note_progress()
        if metrics:
            self._steps[trial_id] = entries[-1].iteration

    def _runs_tagged(self, tag: str, value: str) -> Iterator[Any]:
        token = None
        while True:
            page = self._client.search_runs([self._experiment_id], f"tags.`{tag}` = '{value}'", page_token=token)
            yield from page
            self._note_progress()
            if not (token := page.token):
                return


def _ms(seconds: float) -> int:
    return int(seconds * 1000)


def _allowed(name: str) -> str:
    """MLflow refuses other characters, and names that look like odd paths."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:250].split("/")
    return "/".join(part if part and not part.startswith(".") else f"_{part}" for part in parts)


def _as_text(value: Any) -> str:
    return (repr(value) if isinstance(value, float) else show_value(value))[:_MAX_TEXT]
