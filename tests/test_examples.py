"""The programs in examples/ run as a user would run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(folder, *arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.ray
def test_pbt_trains_a_real_network(tmp_path):
    output = output_of(tmp_path, EXAMPLES / "pbt_network.py")
    assert float(re.search(r"Accuracy ([\d.]+)", output)[1]) > 0.9
