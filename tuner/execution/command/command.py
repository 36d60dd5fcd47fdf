"""`tuner.Command`."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.common.values import is_number
from tuner.errors import InputError, TunerError, brief
from tuner.execution import session
from tuner.execution.command import arguments, hydra, output, project_copy
from tuner.execution.command.wandb_agent import macros

_SHELL_OPERATORS = {"|", "||", "&&", ";", ">", ">>", "<", "&", "2>", "2>&1"}
_INTERPRETER = re.compile(r"python[\d.]*|bash|sh|Rscript|julia|node|ruby|perl")
_PLAIN_OUTPUT = {"PYTHONUNBUFFERED": "1", "TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat"}


class Command:
    """A trainable that runs a program, with each `{name}` in its arguments replaced by that value of the config.

    Each line of the program's output that is a JSON object is a result. So is each line that matches `metric_patterns`,
    which maps metrics to regular expressions with a group around the number.
    """

    def __init__(self, args: str | Sequence[Any], metric_patterns: Mapping[str, str] | None = None) -> None:
        self.args = split(args)
        try:
            self.metric_patterns = checked_patterns({} if metric_patterns is None else metric_patterns)
        except InputError as error:
            raise error.under("metric_patterns") from None
        self._is_wandb = self.args[0] == macros.AGENT
        self._words = words = self.args[1:] if self._is_wandb else self.args
        script = next((word for word in words[1:2] if "." in word and word[0] not in "-{"), words[0])
        self.__name__ = os.path.basename(script).partition(".")[0]

    def __call__(self, config: dict[str, Any]) -> None:
        from tuner.execution.command.server import CommandTrial
        from tuner.execution.trial.attempt import Attempt

        if not isinstance(session.current, Attempt):
            raise TunerError("A Command runs only as a trial. Pass it to tuner.run().")
        trial = CommandTrial(session.current, output.compiled(self.metric_patterns), self._is_wandb)
        context = session.current.context
        facts = (context.get_trial_dir(), context.get_trial_id(), context.get_seed())
        command, copy = self, project_copy.installed
        if copy:
            os.chdir(copy.launch_dir)
            os.environ["PWD"] = copy.launch_dir
            command = Command(list(map(copy.redirected, self.args)))

        def arguments_with(config_file: str) -> list[str]:
            words = words_to_run(command, config, facts, config_file)
            return list(map(copy.redirected, words)) if copy else words  # a config's value may be a path too

        trial.run(arguments_with, config, _environment())

    def __repr__(self) -> str:
        return f"Command({self.args!r})"


def words_to_run(command: Command, config: dict[str, Any], facts: Sequence[Any], config_file: str) -> list[str]:
    """`facts` are the trial's folder, id and seed."""
    is_hydra = hydra.is_application(command._words)
    values = {**dict(zip(arguments.TRIAL_NAMES, facts, strict=True)), **config}
    words = arguments.filled(command._words, values, is_hydra)
    if command._is_wandb:
        words = macros.expanded(words, config, config_file, is_hydra)
    return hydra.with_output_folder(words, facts[0]) if is_hydra else words


def logs_to_wandb(trainable: Any) -> bool:
    return isinstance(trainable, Command) and trainable._is_wandb


def check_command(command: Command, tree: Any) -> None:
    """Refuse what would fail in every trial."""
    arguments.check_placeholders(command.args, tree)
    program, script = [*command._words, "-"][:2]
    is_script = _INTERPRETER.fullmatch(os.path.basename(program)) and re.fullmatch(r"[^-{][^{]*\.\w+", script)
    if is_script and not os.path.exists(script):
        raise InputError(f"there is no file {script!r} for {program} to run. Check its path.")
    if (
        arguments.names_in(program)
        or macros.VARIABLE.search(program)
        or shutil.which(program, path=_environment()["PATH"])
    ):
        return
    if os.path.isfile(program):
        fix = "Make it executable and name it by a path, as in ./train.sh, or put its interpreter first."
    elif "=" in program:
        fix = "To set a variable, start the command with `env`."
    elif " " in program:
        fix = "In a list each argument is an item of its own."
    else:
        fix = "Install it, or give its path."
    raise InputError(f"there is no program {program!r} to run. {fix}")


def split(command: Any) -> list[str]:
    """A string is split as a shell would split it, but before any value is put in."""
    if isinstance(command, str):
        try:
            words = shlex.split(command.replace("\\\n", " "))
            unquoted = shlex.split(command, posix=False) if _SHELL_OPERATORS.intersection(words) else []
        except ValueError as error:
            raise InputError(f"cannot be split into arguments ({error}). Close the quote, or give a list.") from None
        if operator := next((word for word in unquoted if word in _SHELL_OPERATORS), None):
            raise InputError(f"`{operator}` needs a shell, and none is used. Put that in a script, and run the script.")
    elif isinstance(command, list | tuple):
        words = [_word(item, index) for index, item in enumerate(command)]
    else:
        raise InputError(f'must be text or a list such as ["python", "train.py", "{{lr}}"], got {brief(command)}.')
    if words in ([], [macros.AGENT]) or not words[0] or any("\0" in word for word in words):
        raise InputError(f"must name a program, and hold no NUL character; got {brief(command)}.")
    return words


def _word(item: Any, index: int) -> str:
    if isinstance(item, dict) and list(item.values()) == [None]:  # how YAML reads an unquoted {lr}
        return f"{{{next(iter(item))}}}"
    if isinstance(item, os.PathLike):
        return str(os.fspath(item))
    if isinstance(item, str | bool) or is_number(item):
        return arguments.as_text(item)
    raise InputError(f"must be text, got {brief(item)}. Quote it.", (index,))


def checked_patterns(patterns: Any) -> dict[str, str]:
    return {name: pattern.pattern for name, pattern in output.compiled(patterns).items()}


def _environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in ("TUNER_CHECKPOINT", "TUNER_CONFIG")}
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)])
    return {**inherited, **_PLAIN_OUTPUT, "PATH": path}
