"""Lists the public surface. `python -m tests.release.surface` adds what is new to the snapshot."""

import importlib
import inspect
import json
import os
from enum import Enum
from pathlib import Path

from click.testing import CliRunner

import tuner
from tuner.cli import main, ray_tune_form
from tuner.integrations import wandb_sweep
from tuner.model.plugin import Plugin
from tuner.settings.fields import FIELDS
from tuner.settings.registry import NAMED
from tuner.space.constructors import CONSTRUCTORS

SNAPSHOT = Path(__file__).with_name("surface.txt")
MODULES = [
    f"tuner{name}"
    for name in ("", ".distributed", ".integrations", ".rl", ".schedulers", ".search", ".stopper", ".testing")
]
# Other places where programs written for Ray Tune look for a class.
OTHER_HOMES = {
    "tuner.search.nevergrad": "NevergradSearch",
    "tuner.search.optuna": "OptunaSearch",
    "tuner.search.skopt": "SkOptSearch",
    "tuner.schedulers.pb2": "PB2",
}
TRAINING_LIBRARIES = ("keras", "lightgbm", "pytorch_lightning", "transformers", "xgboost")
# `tuner convert` writes these names into users' files.
SWEEP_CLASSES = ("SweepHyperband", "SweepSearch", "UntilStopped")
VARIABLES = [
    f"TUNER_{name}"
    for name in (
        "CHECKPOINT", "CONFIG", "CONFIG_FILE", "PORT", "SAVE_DIR", "SEED", "SHARED_FILESYSTEM", "SPOOL_DIR",
        "TRIAL_DIR", "TRIAL_ID",
    )
]  # fmt: skip
# Their members are listed once, and not again for each subclass.
EXTENDED = (tuner.Callback, tuner.Stopper, tuner.Trainable, tuner.search.Searcher, tuner.schedulers.TrialScheduler)


def _is_private(name):
    return name == "self" or name.startswith("_")


def signature_of(function):
    """A word for each parameter: its position unless it has none, its name, and its default if that is plain."""
    try:
        is_plugin = isinstance(function, type) and issubclass(function, Plugin)
        function = function.__init__ if is_plugin else function  # Python 3.10 would show __new__
        parameters = [each for each in inspect.signature(function).parameters.values() if not _is_private(each.name)]
    except (TypeError, ValueError):
        return ""
    words = []
    for position, each in enumerate(parameters):
        place = {each.KEYWORD_ONLY: "", each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, f"{position}:")
        is_plain = isinstance(each.default, bool | int | float | str | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if is_plain else "=..."
        words.append(f"{place}{each.name}{default}".replace(" ", "_"))
    return "".join(f" {word}" for word in words)


def members_of(kind):
    own = [each for each in kind.__mro__ if each.__module__.startswith("tuner")]
    bases = [base for base in EXTENDED if base is not kind and issubclass(kind, base)]
    inherited = {name for base in bases for name in dir(base)}
    for name in sorted({name for each in own for name in vars(each) if not name.startswith("_")} - inherited):
        member = getattr(kind, name)
        yield name + (signature_of(member) if inspect.isroutine(member) else "")


def surface():
    seen = set()
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            is_new = callable(value) and value not in seen
            is_enum = isinstance(value, type) and issubclass(value, Enum)
            yield f"{module.__name__}.{name}{signature_of(value) if is_new and not is_enum else ''}"
            if is_new and isinstance(value, type):
                yield from (f"{module.__name__}.{name}.{member}" for member in members_of(value))
            seen.update([value] * is_new)
    yield from (f"{home}.{name}" for home, name in OTHER_HOMES.items() if hasattr(importlib.import_module(home), name))
    os.environ.setdefault("KERAS_BACKEND", "torch")
    for library in TRAINING_LIBRARIES:
        callback = importlib.import_module(f"tuner.integrations.{library}").TuneReportCheckpointCallback
        helpers = [name for name in ("get_model",) if hasattr(callback, name)]
        yield f"tuner.integrations.{library}.{callback.__name__}{signature_of(callback)}"
        yield from (f"tuner.integrations.{library}.{name}{signature_of(getattr(callback, name))}" for name in helpers)
    for name in SWEEP_CLASSES:
        yield f"{wandb_sweep.__name__}.{name}{signature_of(getattr(wandb_sweep, name))}"
    yield from (f"context.{member}" for member in members_of(type(tuner.get_context())))
    for name, command in main.commands.items():
        yield f"command:{name}" + "".join(f" {flag}" for parameter in command.params for flag in parameter.opts)
    yield "yaml:keys " + " ".join([*FIELDS, *ray_tune_form.RENAMED])
    yield "yaml:domains " + " ".join(CONSTRUCTORS)
    yield from (f"yaml:{base.__name__} {' '.join(names)}" for base, names in NAMED.items())
    for name in ("PPO", "A3C", "ApexDQN"):
        yield f"settings:{name} " + " ".join(inspect.signature(getattr(tuner.rl, name)._settings_class).parameters)
    source = "".join(path.read_text() for path in Path(tuner.__file__).parent.rglob("*.py"))
    yield "environment " + " ".join(name for name in VARIABLES if f'"{name}"' in source)
    yield from outputs()


def outputs():
    """The keys that commands print as JSON, and the columns of tables, for a stored experiment."""
    folder, rerun = (str(Path(__file__).with_name("format_2") / name) for name in ("scope", "rerun"))
    commands = {"status": [folder], "best": [folder], "best:top": [folder, "--top", "2"], "compare": [folder, rerun]}
    for name, arguments in commands.items():
        done = CliRunner().invoke(main, [name.partition(":")[0], *arguments, "--json"], catch_exceptions=False)
        yield f"json:{name} " + " ".join(sorted(set(_keys_in(json.loads(done.stdout)))))
    analysis = tuner.load(folder)
    tables = {"dataframe": analysis.dataframe(), "history": analysis.history(), "top": analysis.top()}
    for name, table in {**tables, "compare": tuner.compare([folder, rerun])}.items():
        yield f"columns:{name} " + " ".join(table.columns)


def _keys_in(value, prefix=""):
    for item in value if isinstance(value, list) else ():
        yield from _keys_in(item, prefix)
    for key, item in value.items() if isinstance(value, dict) else ():
        yield f"{prefix}{key}".replace(" ", "_")
        yield from _keys_in(item, f"{prefix}{key}.")


def facts(lines):
    return {(name, word) for name, *words in map(str.split, lines) for word in ("", *words)}


if __name__ == "__main__":
    now = list(surface())
    if lost := facts(SNAPSHOT.read_text().splitlines() if SNAPSHOT.exists() else ()) - facts(now):
        raise SystemExit(f"These were released, and must go on working: {sorted(lost)}")
    SNAPSHOT.write_text("\n".join(now) + "\n")
