"""SIGKILLs real drivers and actors at random moments, then checks the folders against the trials' own log.

python -m benchmarks.chaos [--kills 100] [--seed 0] [--scenario NAME] [--folder DIR]
python -m benchmarks.chaos --bucket [--kills 50] [--scenario asha|pbt]   # see chaos_bucket.py
"""

from __future__ import annotations

import argparse
import json
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

import tuner
from benchmarks.chaos_scenarios import EXTEND, EXTENDED, EXTENDED_STEPS, SCENARIOS, TRAINABLE, Notes, Scenario
from benchmarks.chaos_trial import STEPS

FAULTS = (
    "acknowledged results lost",
    "wanted checkpoints lost",
    "rows doubled",
    "finished trials run again",
    "trials unfinished or wrong",
)
MISAPPLIED = "requests, changes or extensions not applied as reported"
# The line of the journal that a driver with this name is killed upon.
MOMENTS = {"exploiting driver": b'"donated"', "changing driver": b'"changed"', "extending driver": b'"extended"'}
WINDOW_S = 0.5  # a kill comes within this time of the trials' next sign of life
START_UP_S = 4.0
STALL_S = 300.0


class Victim:
    """One experiment, and the processes that run it."""

    def __init__(self, folder: Path, scenario: Scenario, seed: int) -> None:
        self.folder, self.log = folder, folder / "side.log"
        folder.mkdir(parents=True)
        self.log.touch()
        settings = {
            "trainable": f"{TRAINABLE}:train",
            "config": {"lr": {"uniform": [0.01, 0.5]}},
            "metric": "loss",
            "mode": "min",
            "search_alg": "random",
            "num_samples": scenario.trials,
            "seed": seed,
            "name": "exp",
            "storage_path": str(folder),
            "resume": "auto",
            "resources_per_trial": {"cpu": 0.25},
            "max_concurrent_trials": 3,
            "max_failures": -1,  # a killed actor counts as a failure of its trial
            "max_initial_failures": None,
            **scenario.settings,
        }
        settings["config"] = {**settings["config"], "log": str(self.log)}
        (folder / "chaos.json").write_text(json.dumps(settings))
        self._driver: subprocess.Popen[bytes] | None = None
        self._orphans: list[psutil.Process] = []
        self._stages = [[word.replace("LOG", str(self.log)) for word in shlex.split(each)] for each in scenario.stages]

    def strike(self, target: str, rng: random.Random) -> str | None:
        """What was killed. None if the experiment ended first."""
        request = None
        if target in ("changing driver", "extending driver") and self._count(MOMENTS[target]):
            target = "driver"
        if self._driver is None and target == "starting driver":
            has_ended = self._ends_within(rng.uniform(0, START_UP_S))
        elif target in MOMENTS:
            has_ended = self._ends_before_next(MOMENTS[target])
        elif target == "steered driver":
            if not (has_ended := self._ends_before_next_note()):
                request = self._send_request(rng)
        else:
            target = target.removeprefix("starting ")
            has_ended = self._ends_before_next_note() or self._ends_within(rng.uniform(0, WINDOW_S))
        if has_ended:
            return None
        family = self._family()
        if target == "actor":
            pids = {note["pid"] for note in notes_in(self.log) if note["kind"] == "began"}
            if actors := [process for process in family if process.pid in pids]:
                _kill([rng.choice(actors)])
                return target
            target = "driver"
        self._kill_driver(family)
        if target == "everything":
            _kill(family)
        if request:
            self._note(kind="request", trial=None, lr=request[0], is_applied=request[1].wait() == 0)
        if (self.folder / "exp" / "experiment.json").exists():
            for trial in tuner.load(self.folder / "exp").trials:
                if trial.is_finished():
                    self._note(kind="finished", trial=trial.trial_id, steps=trial.config.get("steps", STEPS))
        return target

    def finish(self) -> None:
        if not self._ends_within(STALL_S):
            raise self._failure("stalled")

    def close(self) -> None:
        if self._driver and self._driver.poll() is None:
            self._kill_driver(self._family())
        _kill(self._orphans)

    def _note(self, **facts: Any) -> None:
        with self.log.open("a") as file:
            print(json.dumps(facts), file=file)

    def _send_request(self, rng: random.Random) -> tuple[float, subprocess.Popen[bytes]]:
        """Returns at a random moment of its way through the inbox. Its rate tells it from every other trial."""
        lr = rng.uniform(0.01, 0.5)
        command = [sys.executable, "-m", "tuner", "add", "exp", f"lr={lr!r}"]
        sender = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while sender.poll() is None and not any(self.folder.glob("exp/inbox/*")):
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.3))
        return lr, sender

    def _count(self, marker: bytes) -> int:
        journal = self.folder / "exp" / "journal.jsonl"
        return journal.read_bytes().count(marker) if journal.exists() else 0

    def _family(self) -> list[psutil.Process]:
        assert self._driver
        return psutil.Process(self._driver.pid).children(recursive=True)

    def _kill_driver(self, family: list[psutil.Process]) -> None:
        assert self._driver
        self._driver.kill()
        self._driver.wait()
        self._driver = None
        self._orphans += family  # they are left alive beside the next driver, as after a real crash

    def _ends_within(self, seconds: float) -> bool:
        if self._driver is None:
            with (self.folder / "driver.log").open("ab") as output:
                stage = ["resume", "exp"] if self._count(MOMENTS["extending driver"]) else self._stages[0]
                command = [sys.executable, "-m", "tuner", *stage]
                self._driver = subprocess.Popen(
                    command, cwd=self.folder, stdout=output, stderr=output, start_new_session=True
                )
        try:
            code = self._driver.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        if code:
            raise self._failure(f"exited with {code}")
        if len(self._stages) == 1:
            return True
        self._driver, self._stages = None, self._stages[1:]
        return self._ends_within(seconds)

    def _ends_before_next_note(self) -> bool:
        if self._driver is None and self._ends_within(0.5):  # the last driver's actors may still add a line
            return True
        size, deadline = self.log.stat().st_size, time.monotonic() + STALL_S
        while self.log.stat().st_size == size:
            if self._ends_within(0.02):
                return True
            if time.monotonic() > deadline:
                raise self._failure("stalled")
        return False

    def _ends_before_next(self, marker: bytes) -> bool:
        """Otherwise the journal has just got a line with the marker, and what follows from it is yet to happen."""
        before, deadline = self._count(marker), time.monotonic() + STALL_S
        while self._count(marker) == before:
            if self._ends_within(0.001):
                return True
            if time.monotonic() > deadline:
                raise self._failure("stalled")
        return False

    def _failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"The driver {what}:\n{(self.folder / 'driver.log').read_text()[-3000:]}")


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def notes_in(path: Path) -> Notes:
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def _loads(checkpoint: tuner.Checkpoint | None) -> bool:
    try:
        return bool(checkpoint and checkpoint.load())
    except tuner.TunerError:
        return False


def audit(folder: Path, scenario: Scenario) -> Counter[str]:
    """Count the faults in one finished experiment, and what was checked."""
    lost, unsaved, doubled, rerun, wrong = FAULTS
    counts: Counter[str] = Counter()
    events = notes_in(folder / "exp" / "journal.jsonl")
    # What an Optuna objective returns is a result without a token.
    journaled = Counter(event["metrics"]["token"] for event in events if "token" in event.get("metrics", ()))
    counts[doubled] += sum(times - 1 for times in journaled.values())
    counts["rewinds"] += sum(event["event"] == "rewound" for event in events)
    counts["exploits"] += sum("donated" in event for event in events)

    # A trial that is left to return, and trains on instead, is stopped on a result that is documented to be dropped.
    overruns = {(f"t{event['trial']:05d}", event["iteration"] + 1) for event in events if event.get("overran")}

    finished: set[tuple[str, int]] = set()  # each with the length at which it did
    requests: Notes = []
    saved_at: dict[str, int] = {}
    standing: dict[str, dict[int, str]] = {}  # the tokens by step that no restart has taken back
    for note in notes_in(folder / "side.log"):
        trial = note["trial"]
        if note["kind"] == "request":
            requests.append(note)
        elif note["kind"] == "finished":
            finished.add((trial, note["steps"]))
        elif note["kind"] == "began":
            counts[rerun] += (trial, note["steps"]) in finished
            counts[unsaved] += note["step"] < saved_at.get(trial, 0)
            standing[trial] = {step: token for step, token in standing.get(trial, {}).items() if step <= note["step"]}
        elif not (note.get("stopped") and (trial, note["step"]) in overruns):
            counts["acknowledged results"] += 1
            standing[trial][note["step"]] = note["token"]
            if note["token"] not in journaled:
                counts[lost] += 1
                del standing[trial][note["step"]]
            if note["saved"]:
                saved_at[trial] = note["step"]

    try:
        analysis = tuner.load(folder / "exp")
    except tuner.TunerError as error:
        print(error, file=sys.stderr)
        counts[wrong] += 1
        return counts
    for trial in analysis.trials:
        rows = analysis.trial_dataframes[trial.trial_id].dropna(subset="token").to_dict("records")
        counts["trials"] += 1
        counts[doubled] += len(rows) - len({row["step"] for row in rows})
        counts[lost] += len(set(standing.get(trial.trial_id, {}).values()) - {row["token"] for row in rows})
        is_right = rows and scenario.is_right(rows, analysis.ancestry(trial))
        counts[wrong] += trial.status != "TERMINATED" or not is_right
        counts[unsaved] += trial.trial_id in saved_at and not _loads(trial.checkpoint)
    rates = Counter(trial.config["lr"] for trial in analysis.trials)
    counts.update({"requests": len(requests), "requests applied": sum(note["is_applied"] for note in requests)})
    counts[MISAPPLIED] += sum(rates[note["lr"]] != note["is_applied"] for note in requests)
    if EXTEND in scenario.stages:
        counts[MISAPPLIED] += sum(event["event"] == "changed" for event in events) != 1
        counts[MISAPPLIED] += sum(trial.iteration == EXTENDED_STEPS for trial in analysis.trials) != EXTENDED
    return counts


def run(root: Path, scenario: Scenario, kills: int, seed: int) -> tuple[Counter[str], Counter[str]]:
    """Run experiments to their ends, one after another, until the kills are used up."""
    rng = random.Random(seed)
    killed: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    while killed.total() < kills or not counts:
        victim = Victim(root / f"round_{counts['experiments']}", scenario, rng.randrange(2**31))
        try:
            while killed.total() < kills:
                target = victim.strike(rng.choices(list(scenario.targets), list(scenario.targets.values()))[0], rng)
                if target is None:
                    break
                killed[target] += 1
                print(f"kill {killed.total()} of {kills}: {target}", file=sys.stderr, flush=True)
            victim.finish()
        finally:
            victim.close()
        counts.update(audit(victim.folder, scenario), experiments=1)
    return killed, counts


def verdict(counts: Counter[str]) -> int:
    """Print the counts, and give the exit code."""
    checked = ("experiments", "trials", "acknowledged results", "rewinds", "exploits", "requests", "requests applied")
    for name in (*checked, *FAULTS, MISAPPLIED):
        print(f"{counts[name]:6} {name}")
    return int(any(counts[name] for name in (*FAULTS, MISAPPLIED)))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, help="100, or 50 with --bucket")
    parser.add_argument(
        "--bucket", action="store_true", help="keep the experiment in MinIO, and lose the whole machine"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenario", choices=SCENARIOS, default="asha")
    parser.add_argument("--folder", type=Path, help="keep the experiments here")
    options = parser.parse_args(arguments)
    root = (options.folder or Path(tempfile.mkdtemp(prefix="chaos_"))).resolve()
    scenario, kills = SCENARIOS[options.scenario], options.kills
    if options.bucket:
        if options.scenario not in ("asha", "pbt"):
            parser.error("--bucket goes with the scenarios asha and pbt")
        from benchmarks import chaos_bucket

        code = chaos_bucket.main(root, scenario, 50 if kills is None else kills, options.seed)
    else:
        killed, counts = run(root, scenario, 100 if kills is None else kills, options.seed)
        print(f"{killed.total():6} kills: {', '.join(f'{n} {target}' for target, n in sorted(killed.items()))}")
        code = verdict(counts)
    if code or options.folder:
        print(f"The experiments are in {root}")
    else:
        shutil.rmtree(root)
    return code


if __name__ == "__main__":
    sys.exit(main())
