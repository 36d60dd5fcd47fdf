"""The loop that serves a command's program."""

import os

from tuner.execution.command.program import Program


def test_output_that_a_handler_has_read_already_is_not_waited_for(tmp_path):
    """A call to tuner reads the earlier output first. The program may then print nothing until its next is answered."""
    os.mkfifo(printed := tmp_path / "printed")
    script = f"echo out; echo err >&2; : > {printed}; sleep 20; echo late; echo late >&2"
    lines = []

    def on_line(line):
        lines.append(line)
        program.serve_what_is_ready()

    program = Program(["sh", "-c", script], os.environ, on_line)
    try:
        printed.read_text()
        program.serve(None)
    finally:
        program.end(was_asked=False)
    assert sorted(lines) == ["err", "out"]
