"""tuner's overhead as ratios to Ray Tune, bare Ray and Optuna, measured in the same run.

    python -m benchmarks.overhead [--only trials pbt] [--repeats 3]

Trials do no work, durability is on, and Ray is already up except in the cold row. The times include starting
and ending the actors. This starts a plain Ray, which contacts cloud metadata addresses if the network lets it.
"""

import argparse
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

RATES = [  # case, label, peer, the least ratio aimed for
    ("trials", "1,000 trials of one result, trials/s", "ray.tune", 15),
    ("shared", "The same with `reuse_actors=True`", "ray.tune", 15),
    ("results", "8,000 results from 4 trials, results/s", "ray.tune", 8),
    ("results", "The same, beside bare actor calls", "bare", 0.7),
    ("median", "Median rule, 300 trials of up to 20 steps, results/s", "ray.tune", 5),
    ("asha", "ASHA, likewise", "ray.tune", 5),
    ("pbt", "PBT, 8 trials of 60 steps, interval 2, steps/s", "ray.tune", 5),
    ("remote-results", "On other nodes: 8,000 results from 4 trials, results/s", "ray.tune", 5),
    ("remote-trials", "On other nodes: 1,000 trials of one result, trials/s", "ray.tune", 10),
    ("remote-shared", "The same with `reuse_actors=True`", "ray.tune", 10),
    ("study-trials", "Durable ask and tell, trials/s", "optuna", 5),
    ("study-results", "Durable ask and tell, results/s", "optuna", 5),
]
TRANSFER = "remote-checkpoint"
CASE = [sys.executable, "-m", "benchmarks.overhead_cases"]
IMPORT_OPTUNA = [sys.executable, "-c", "import optuna"]
TIMES = [  # case, label, ours, peer, the peer's, the least ratio aimed for
    ("cold", "Whole process, cold, one trial, s", [*CASE, "tuner", "cold"], "ray.tune", [*CASE, "ray.tune", "cold"], 2),
    ("import", "`import tuner`, s", [sys.executable, "-c", "import tuner"], "optuna", IMPORT_OPTUNA, 1),
    (
        "import",
        "`tuner --help`, s",
        [str(Path(sys.executable).with_name("tuner")), "--help"],
        "optuna",
        IMPORT_OPTUNA,
        1,
    ),
]


def output_of(command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def outcome(library, case):
    return re.search(r"^outcome=(.+)", output_of([*CASE, library, case]), re.MULTILINE)[1]


def rate(library, case):
    return float(outcome(library, case))


def seconds(command):
    began = time.perf_counter()
    output_of(command)
    return time.perf_counter() - began


def show(label, ours, peer, theirs, ratio, target):
    number = "{:,.0f}" if ours > 50 else "{:.2f}"
    figures = f"{number.format(ours)} | {number.format(theirs)} ({peer})"
    print(f"| {label} | {figures} | {ratio:.1f}× | {target}×{'' if ratio >= target else ', missed'} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=sorted({*(row[0] for row in RATES + TIMES), TRANSFER}))
    parser.add_argument("--repeats", type=int, default=3, help="each figure is the median of this many runs")
    options = parser.parse_args()

    def median(measure, *arguments):
        return statistics.median(measure(*arguments) for _ in range(options.repeats))

    print("| Case | tuner | Peer | Faster by | Target |\n|---|---|---|---|---|")
    for case, label, peer, target in RATES:
        if case in (options.only or [case]):
            ours, theirs = median(rate, "tuner", case), median(rate, peer, case)
            show(label, ours, peer, theirs, ours / theirs, target)
    for case, label, command, peer, peers_command, target in TIMES:
        if case in (options.only or [case]):
            ours, theirs = median(seconds, command), median(seconds, peers_command)
            show(label, ours, peer, theirs, theirs / ours, target)
    if TRANSFER in (options.only or [TRANSFER]):
        print(f"\nFrom another node, with no shared folder. {outcome('tuner', TRANSFER)}")


if __name__ == "__main__":
    main()
