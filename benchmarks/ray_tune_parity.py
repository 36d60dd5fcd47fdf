"""Runs the scripts of examples/ray_tune_style under tuner and, with only the imports changed, under Ray Tune.

    python -m benchmarks.ray_tune_parity

This starts a plain Ray, which contacts cloud metadata addresses if the network lets it.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTS = Path(__file__).parent.parent / "examples" / "ray_tune_style"


def for_ray_tune(source):
    source = source.replace("import tuner as tune", "from ray import tune")
    return re.sub(r"^from tuner\.", "from ray.tune.", source, flags=re.MULTILINE)


def summary_of(source):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_text(source)
        done = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(re.findall(r'^\{".*', done.stdout, re.MULTILINE)[-1])


def main():
    differences = 0
    for script in sorted(SCRIPTS.glob("*.py")):
        ours, theirs = summary_of(script.read_text()), summary_of(for_ray_tune(script.read_text()))
        for case, summary in ours.items():
            differences += summary != theirs[case]
            verdict = "same" if summary == theirs[case] else f"DIFFERS, Ray Tune gives {theirs[case]}"
            print(f"{script.stem}.{case}: {summary}: {verdict}", flush=True)
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())
