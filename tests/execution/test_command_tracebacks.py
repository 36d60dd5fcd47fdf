"""A command that fails is summed up by its exception, whatever it prints afterwards."""

import sys

import pytest

from tuner.execution.command.tracebacks import ExceptionFinder

FOOTER = """\
import atexit, subprocess, sys, threading, warnings
for file in (sys.stdout, sys.stderr) * 50:
    atexit.register(print, "wandb: Synced 5 files", file=file)
atexit.register(warnings.warn, "leaked semaphore")
"""
PROGRAMS = {
    "x: int = {}['lr']": "KeyError: 'lr'",
    "assert False": "AssertionError",
    "try: {}['lr']\nexcept KeyError as error: raise ValueError('no rate') from error": "ValueError: no rate",
    "raise RuntimeError('CUDA error: assert\\nHint: set CUDA_LAUNCH_BLOCKING=1')": "RuntimeError: CUDA error: assert",
    "raise RuntimeError('In loading:\\n\\tMissing key: w')": "RuntimeError: In loading: Missing key: w",
    "import re; re.compile('(')": "missing ), unterminated subpattern at position 0",
    "compile('def', 'model.py', 'exec')": "SyntaxError: invalid syntax",
    "atexit.register(lambda: 1 / 0); raise OSError('disk')": "OSError: disk",
    "subprocess.run([sys.executable, '-c', 'import absent'], check=True)": "No module named 'absent'",
    "t = threading.Thread(target=lambda: 1 / 0); t.start(); t.join(); raise OSError('disk')": "OSError: disk",
}
TORCHRUN = """\
[rank1]: Traceback (most recent call last):
[rank1]:   File "train.py", line 9, in <module>
[rank1]:     main()
[rank1]: torch.OutOfMemoryError: CUDA out of memory.
[rank0]: Traceback (most recent call last):
[rank0]:   File "train.py", line 12, in <module>
[rank0]: RuntimeError: Connection closed by peer
W0101 api.py:897] Sending process 7 closing signal SIGTERM
Traceback (most recent call last):
  File "api.py", line 269, in launch_agent
    raise ChildFailedError(
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
============================================================
train.py FAILED
  traceback : To enable traceback see: the documentation
============================================================
"""
HANDLED = 'Traceback (most recent call last):\n  File "a.py", line 1\nOSError: retrying\n'


@pytest.mark.parametrize("code", PROGRAMS)
def test_the_summary_is_the_exception(run_inline, tmp_path, code):
    (tmp_path / "train.py").write_text(FOOTER + code)
    [trial] = run_inline(command=[sys.executable, str(tmp_path / "train.py")], raise_on_failed_trial=False).trials
    assert "the command exited with code 1: " in trial.stop_detail and trial.stop_detail.endswith(PROGRAMS[code])
    assert "wandb: Synced" in trial.error.partition("Its last output:")[2]


@pytest.mark.parametrize(
    ("output", "exception"),
    [
        (TORCHRUN, "torch.OutOfMemoryError: CUDA out of memory."),
        ('12:00:01 |   File "a.py", line 1\n12:00:01 |     f()\n12:00:02 | KeyError: 3\nbye', "KeyError: 3"),
        ("╭─ Traceback ─╮\n│ a.py:1 │\n╰─────────╯\nValueError: bad\nbye", "ValueError: bad"),
        ('Fatal Python error: Aborted\n  File "a.py", line 3 in f\nExtension modules: numpy\nEpoch: 3', None),
        (HANDLED + "step done\n" * 1000 + "no such dataset", None),
    ],
)
def test_what_launchers_and_loggers_print(output, exception):
    finder = ExceptionFinder()
    for line in output.splitlines():
        finder.take(line)
    assert finder.exception == exception
