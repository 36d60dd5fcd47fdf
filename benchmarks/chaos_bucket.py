"""`chaos.py --bucket`: kills a driver and all of its Ray, deletes its files, and resumes from MinIO.

Before some of the kills the bucket has been away for a while. A loss may cost the last ten seconds of results.
"""

from __future__ import annotations

import json
import os
import random
import shutil
import sys
from collections import Counter
from pathlib import Path

import tuner
from benchmarks import bucket_server
from benchmarks.chaos import Victim, _kill, notes_in
from benchmarks.chaos_scenarios import Notes, Scenario
from tuner.storage.bucket.client import Bucket

ALLOWED_S = 10.0
RUN_S, OUTAGE_S, OUTAGE_SHARE = 8.0, 14.0, 0.25  # a kill comes within the first two, after the trials' first sign
FAULTS = (
    "results lost from before the last ten seconds",
    "checkpoints lost from before the last ten seconds",
    "rows doubled",
    "finished trials run again",
    "trials unfinished or wrong",
)


class Machine(Victim):
    """Each driver has a folder for its spool, and starts with it empty."""

    def __init__(self, folder: Path, scenario: Scenario, seed: int, proxy: bucket_server.Proxy) -> None:
        storage = f"s3://{bucket_server.BUCKET}/{folder.name}"
        super().__init__(folder, scenario._replace(settings={**scenario.settings, "storage_path": storage}), seed)
        self.uri, self._proxy = f"{storage}/exp", proxy
        os.environ["TUNER_SPOOL_DIR"] = str(folder / "spool")

    def lose(self, rng: random.Random) -> str | None:
        """How it was lost. None if the experiment ended first."""
        if self._ends_before_next_note() or self._ends_within(rng.uniform(0, RUN_S)):
            return None
        if has_outage := rng.random() < OUTAGE_SHARE:
            self._proxy.rule = lambda request: "drop"
        has_ended = has_outage and self._ends_within(rng.uniform(0, OUTAGE_S))
        if not has_ended:
            family = self._family()
            self._kill_driver(family)
            _kill(family)
            shutil.rmtree(self.folder / "spool", ignore_errors=True)
        self._proxy.rule = lambda request: None
        if has_ended:
            return None
        finished = [trial.trial_id for trial in tuner.load(self.uri).trials if trial.is_finished()]
        self._note(kind="lost", trial=None, finished=finished)
        return "in an outage" if has_outage else "at work"


def audit(events: Notes, notes: Notes, analysis: tuner.Analysis, scenario: Scenario) -> tuple[Counter[str], float]:
    """The counts, and how many seconds of results the worst loss cost."""
    lost, unsaved, doubled, rerun, wrong = FAULTS
    counts, worst_s = Counter[str](), 0.0
    journaled = Counter(event["metrics"]["token"] for event in events if event["event"] == "result")
    counts[doubled] += sum(times - 1 for times in journaled.values())
    counts["exploits"] += sum("donated" in event for event in events)
    overruns = {(f"t{event['trial']:05d}", event["iteration"] + 1) for event in events if event.get("overran")}
    finished: set[str] = set()
    saved_at: dict[str, int] = {}  # by trial, the checkpoint that no loss may cost
    excused: set[str] = set()  # the tokens of the last ten seconds before each loss
    life: Notes = []
    for note in [*notes, {"kind": "end"}]:
        if note["kind"] == "began":
            counts[rerun] += note["trial"] in finished
            counts[unsaved] += note["step"] < saved_at.get(note["trial"], 0)
        elif note["kind"] == "acknowledged":
            if not (note.get("stopped") and (note["trial"], note["step"]) in overruns):
                life.append(note)
        else:
            finished.update(note.get("finished", ()))
            last = max((each["at"] for each in life), default=0.0)
            for each in life:
                counts["acknowledged results"] += 1
                if is_excused := note["kind"] == "lost" and last - each["at"] <= ALLOWED_S:
                    excused.add(each["token"])
                elif each["saved"]:
                    saved_at[each["trial"]] = each["step"]
                if each["token"] not in journaled:
                    counts["results lost from the last ten seconds" if is_excused else lost] += 1
                    worst_s = max(worst_s, last - each["at"])
            life = []

    token_of = {
        event["checkpoint"]: event["metrics"]["token"]
        for event in events
        if "metrics" in event and "checkpoint" in event
    }
    for trial in analysis.trials:
        rows = analysis.trial_dataframes[trial.trial_id].to_dict("records")
        counts["trials"] += 1
        counts[doubled] += len(rows) - len({row["step"] for row in rows})
        counts[wrong] += trial.status != "TERMINATED" or not (
            rows and scenario.is_right(rows, analysis.ancestry(trial))
        )
        try:
            counts["last checkpoints loaded"] += bool(trial.checkpoint and trial.checkpoint.load())
        except tuner.TunerError:
            token = token_of[trial.checkpoint.path.removeprefix(f"{analysis.experiment_path}/")]
            counts["last checkpoints lost on their way" if token in excused else unsaved] += 1
    return counts, worst_s


def main(root: Path, scenario: Scenario, kills: int, seed: int) -> int:
    rng, counts, worst_s = random.Random(seed), Counter[str](), 0.0
    with bucket_server.minio(root / "minio") as port, bucket_server.Proxy(port) as proxy:
        os.environ.update(bucket_server.environment(proxy.port))
        while counts["machines lost"] < kills or not counts["experiments"]:
            folder = root / f"round_{counts['experiments']}"
            machine = Machine(folder, scenario._replace(trials=4 * scenario.trials), rng.randrange(2**31), proxy)
            try:
                while counts["machines lost"] < kills and (how := machine.lose(rng)):
                    counts.update(["machines lost", f"machines lost {how}"])
                    print(f"loss {counts['machines lost']} of {kills}: {how}", file=sys.stderr, flush=True)
                    proxy.requests.clear()
                machine.finish()
            finally:
                machine.close()
            events = list(map(json.loads, (Bucket(machine.uri).read("journal.jsonl") or b"").splitlines()))
            found, lost_s = audit(events, notes_in(machine.log), tuner.load(machine.uri), scenario)
            counts.update(found, experiments=1)
            worst_s = max(worst_s, lost_s)
    for name in (*sorted(counts.keys() - set(FAULTS)), *FAULTS):
        print(f"{counts[name]:6} {name}")
    print(f"{worst_s:6.1f} seconds of results lost at worst")
    return int(any(counts[name] for name in FAULTS))
