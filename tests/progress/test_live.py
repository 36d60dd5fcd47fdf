import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from tuner.text import printable

# The last trial waits until the test has seen the display, so nothing depends on timing.
TRAIN = """\
def train(config):
    print("hello from", config["x"])
    yield {"loss": config["x"]}
    if config["x"] == 2:
        open("gate").read()
"""
EXPERIMENT = """\
trainable: train.py:train
search_alg: random
metric: loss
mode: min
max_concurrent_trials: 1
config: {x: {grid_search: [1, 2]}}
"""


@pytest.mark.ray
def test_a_terminal_gets_the_live_display_and_a_pipe_only_the_results(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "exp.yaml").write_text(EXPERIMENT)
    os.mkfifo(tmp_path / "gate")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "tuner", "run", "exp.yaml"]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        drawn = b""
        try:
            while not any(b"t00001" in line and b"running" in line for line in drawn.splitlines()):
                drawn += os.read(screen, 65536)
            (tmp_path / "gate").write_text("")
            with suppress(OSError):  # how Linux says that the other end has closed
                while chunk := os.read(screen, 65536):
                    drawn += chunk
            results = process.communicate()[0].decode()
        finally:
            process.terminate()
            os.close(screen)
    shown = printable(drawn.decode())
    for expected in ("━", "1/2 trials in", " left", "best so far loss=1 (t00000)", "[t00000] hello from 1"):
        assert expected in shown
    assert drawn.rfind(b"\x1b[?25h") > drawn.rfind(b"\x1b[?25l") >= 0  # the cursor is back
    assert process.returncode == 0
    assert results.startswith("Done: 2 finished") and "\x1b" not in results
