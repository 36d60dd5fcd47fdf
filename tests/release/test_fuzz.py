import subprocess
import sys

import pytest

from tests.execution.rays import ROOT


@pytest.mark.parametrize(("reader", "runs"), [("yaml", 400), ("folder", 200), ("output", 2000)])
def test_any_input_gives_a_result_or_a_clear_error(reader, runs):
    command = [sys.executable, "-m", "tests.release.fuzz", reader, str(runs)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    assert int(done.stdout.split()[0]) > runs / 20, "too few inputs got past the parser to prove much"
