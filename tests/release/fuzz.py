"""Feeds mutated input to one of tuner's readers. Each input must give a result or a TunerError, in bounded time.

python -m tests.release.fuzz {yaml,folder,output} [RUNS] [SEED]
"""

import json
import logging
import os
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import tuner
from tuner.analysis.analysis import results_of
from tuner.cli.commands import export
from tuner.cli.experiment_file import experiments_in
from tuner.common.values import to_json
from tuner.dashboard.content_route import content_of
from tuner.dashboard.html import encoded
from tuner.execution.command.output import Lines, result_in
from tuner.execution.metrics import plain_result
from tuner.launch import check, dry_run
from tuner.storage.line_checksum import with_checksum

MEMORY_BYTES, CPU_SECONDS = 3 * 2**30, 20
STORED = Path(__file__).with_name("format_1")
TOKEN = re.compile(rb'"[^"\n]*"|[\w.+-]+|\s+|.', re.DOTALL)
VALUES = [
    *b'null true 0 -1 1e999 -1e308 0.5 1e-320 99999999999999999999999 "" "x"'.split(),
    *b'[] {} [[]] [null] .nan .inf *a &a << ! | > ? -'.split(),
    *b'{"$float":"x"} {"$tuple":1} {"$dict":[[[],1]]} {"$object":1} {"$domain":"choice"}'.split(),
    *b'"\\ud800" \xff \x00 \r \t'.split(b" "),
    b"[" * 5000, b"9" * 5000, b"{grid_search: [1, 2]}", b"{choice: [{uniform: [0, 1]}]}", b"\n", b": ",
]  # fmt: skip
FILES = [
    b"""command: echo --lr {lr} {model.depth:03d}
metric_patterns: {loss: 'loss=(\\S+)'}
executor: inline
metric: loss
mode: min
num_samples: 5
repeats: 2
seed: 1
stop: {training_iteration: 3}
search_alg: {type: tpe, n_initial_points: 9}
scheduler: {type: asha, max_t: 27, grace_period: 1, reduction_factor: 3, brackets: 2}
resources_per_trial: [{cpu: 1, custom_resources: {a: 1}}]
points_to_evaluate: [{lr: 0.01}]
config:
  lr: &a {loguniform: [1e-4, 1e-1]}
  model: {choice: [{depth: {qrandint: [1, 9, 2]}, lr: *a}, {width: {quniform: [0, 1, 0.1]}}]}
  size: {grid_search: [1, 2]}
""",
    b"""x-base: &a {executor: inline, metric: loss, mode: max, command: [echo, "{x}"], repeat: 2, env: E}
one: {<<: *a, config: {x: {randn: [0, 1]}}, scheduler: {type: hyperband, max_t: 81, reduction_factor: 3}}
two:
  <<: *a
  checkpoint_config: {num_to_keep: 1}
  scheduler: {type: pbt, perturbation_interval: 2, hyperparam_mutations: {x: [1, 2], y: {lograndint: [1, 9]}}}
""",
]
OUTPUT = (
    b'starting\n{"loss": 0.5, "eval": {"acc": [1, NaN]}, "b": .5}\r\n\x1b[32mloss=1e-3,\x1b[0m 10%\r{"done": true}\n'
)


def mutated(data, rng):
    """By tokens, and mostly values for values, so that many inputs get past the parser."""
    tokens = TOKEN.findall(data)
    words = [index for index, token in enumerate(tokens) if token[:1].isalnum() or token[:1] == b'"']
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        index = rng.choice(words) if rng.random() < 0.8 else rng.randrange(len(tokens))
        tokens[index] = rng.choice([rng.choice(VALUES), rng.choice(VALUES), tokens[rng.choice(words)], b""])
    return b"".join(tokens)


def with_spoiled_block(data, rng):
    start, size = rng.randrange(len(data)), rng.choice([1, 16, 512, 4096])
    return data[:start] + rng.choice([bytes(size), rng.randbytes(size)]) + data[start + size :]


def read_yaml(folder, rng):
    (folder / "input").write_bytes(mutated(rng.choice(FILES), rng))
    for experiment in experiments_in(str(folder / "input")):
        dry_run(experiment.settings((), {}), 2)


def read_folder(folder, rng):
    original = rng.choice(sorted(path for path in STORED.iterdir() if path.is_dir()))
    for name in ("experiment.json", "journal.jsonl"):
        shutil.copy(original / name, folder)
    victim = folder / rng.choice(["experiment.json", "journal.jsonl", "journal.jsonl"])
    data = victim.read_bytes()
    if victim.suffix == ".jsonl" and rng.random() < 0.3:  # the stored lines have no checksums
        data = b"".join(map(with_checksum, data.splitlines()))
    victim.write_bytes(rng.choice([mutated, mutated, mutated, with_spoiled_block])(data, rng))
    analysis = tuner.load(folder)
    analysis.dataframe(), analysis.history(), encoded(content_of(results_of(analysis)))
    export.export(str(folder), "csv", True, os.devnull)
    check({"trainable": lambda config: 0, "storage_path": folder.parent, "name": folder.name, "resume": True}, ".")


def read_output(folder, rng):
    data, lines = mutated(OUTPUT * 2, rng), Lines()
    size = rng.choice([1, 7, 4096])
    for start in range(0, len(data), size):
        for line in lines.completed_by(lines.decode(data[start : start + size])):
            result = result_in(line, {"loss": re.compile(r"loss=(\S+)")})
            json.dumps(to_json(plain_result(result, ["loss"])), allow_nan=False, ensure_ascii=False).encode()


def fuzz(reader, runs=300, seed=0):
    def give_up(*_):
        raise SystemExit(f"one input took over {CPU_SECONDS} s")

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGVTALRM, give_up)
    logging.getLogger("tuner").setLevel(logging.ERROR)
    folder, read, crashed, began = Path(tempfile.mkdtemp()), 0, 0, time.monotonic()
    for run in range(seed, seed + runs):
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
        try:
            globals()[f"read_{reader}"](folder, random.Random(run))
            read += 1
        except tuner.TunerError:
            pass
        except (Exception, SystemExit) as error:
            crashed += 1
            logging.exception(f"seed {run}: {type(error).__name__}")
    shutil.rmtree(folder)
    print(f"{read} read, {runs - read - crashed} refused, {crashed} crashed, in {time.monotonic() - began:.0f} s")
    return int(crashed > 0)


if __name__ == "__main__":
    sys.exit(fuzz(sys.argv[1], *map(int, sys.argv[2:])))
