"""Runs the code of the manual's pages.

A page's `python` blocks, in order, are one program. Its `sh` blocks are one script, and a block with the line
`# name.ext` at its top is a file that those use. A `py` block is an excerpt, which only has to compile, and a
`console` or `text` block is not run.
"""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NUMBER = r"-?\d[\d.e+-]*"
_FILE_NAME = re.compile(r"# ([\w/-]+\.\w+)\n")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def write_files(page, folder):
    for block in blocks(page, r"\w+"):
        if name := _FILE_NAME.match(block):
            (folder / name[1]).write_text(block)


def run_program(page, folder, capsys):
    """In this process, so that with the `shared_ray` fixture no page waits for Ray to start. Gives what it prints."""
    write_files(page, folder)
    program = "\n".join(block for block in blocks(page, "python") if not _FILE_NAME.match(block))
    assert program, f"{page} has no program"
    (folder / "example.py").write_text(program)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        runpy.run_path(str(folder / "example.py"), run_name="__main__")
    return capsys.readouterr().out.strip()


def run_commands(page, folder):
    write_files(page, folder)
    script = "".join(block for block in blocks(page, "sh") if not _FILE_NAME.match(block))
    assert script, f"{page} has no commands"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done
