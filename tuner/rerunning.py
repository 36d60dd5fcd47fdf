"""`rerun()`: configs of an experiment trained again from the start, as a new experiment beside it."""

from __future__ import annotations

import itertools
import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from tuner.analysis import Analysis
from tuner.analysis.results import Results
from tuner.common.validators import checked, whole
from tuner.errors import InputError, warn
from tuner.launch import Outcome, conclude, launch
from tuner.model.trial import Trial
from tuner.rerun_plan import plan_rerun
from tuner.settings.fields import Settings, given_settings
from tuner.settings.stored import (
    NOT_IN_A_RERUN,
    OF_THE_SEARCH,
    OPTIONAL_CODE,
    NeedsScriptError,
    relocated,
    stored_settings,
)
from tuner.storage.locations import store_at
from tuner.storage.manifest import Rerun


def rerun(
    path: str | os.PathLike[str],
    trainable: Any = None,
    *,
    trials: Sequence[Trial | str] | None = None,
    top: int | None = None,
    seeds: int | None = None,
    baseline: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Analysis:
    """Train configs again from the start, in a new experiment beside the old one, and return its `Analysis`.

    By default this reruns the best trial under its own seed, and says whether its value was reproduced. `trials` names
    others, of which the first counts as the winner, and `top` takes that many of the best configs. `baseline` adds the
    winner's config with those values replaced.

    With `seeds`, every config is trained under the same fresh seeds, that many of them, and the verdict says whether
    the winner leads by more than noise. Other `settings` are those of `run()`.
    """
    old = Results.load(path)
    named = list(trials) if isinstance(trials, Iterable) and not isinstance(trials, str) else [trials]
    launch_dir = relocated(old.manifest.launch_dir, old.manifest, old.location)
    if trainable is not None or "command" in settings or not os.path.isdir(launch_dir):
        launch_dir = os.getcwd()
    keywords = {"trainable": trainable, **settings}
    chosen = [each for each in named if each is not None]
    return conclude(launch_rerun(old, chosen, top, seeds, baseline, keywords, launch_dir))


def launch_rerun(
    old: Results,
    trials: Sequence[Trial | str | int],
    top: int | None,
    seeds: int | None,
    baseline: Mapping[str, Any] | None,
    keywords: Mapping[str, Any],
    launch_dir: str,
) -> Outcome:
    top, seeds = (n if n is None else checked(name, whole(1), n) for name, n in (("top", top), ("seeds", seeds)))
    given = given_settings(keywords)
    for name in OF_THE_SEARCH:
        if given.get(name) is not None:
            raise InputError(
                "is for a search, and a rerun trains given configs in full. Leave it out, and use top, seeds or stop.",
                (name,),
            )
    for name in ("metric", "mode", "scope"):
        if name in given and not _agrees(old, name, given[name]):
            raise InputError("must stay as it was in the search, whose winner is tested. Leave it out.", (name,))
    given.update(_place_for(old, Settings(**given)))
    plan = plan_rerun(old, trials, top, seeds, baseline, given)
    given.pop("config", None)
    settings = {**_inherited(old, given), **plan.settings, **given}
    return launch(settings, launch_dir, rerun=Rerun(plan.seeds, msgspec.to_builtins(plan.design)))


def _agrees(old: Results, name: str, value: Any) -> bool:
    objective = old.state.objective
    had = {"metric": objective.metrics, "mode": objective.modes, "scope": [objective.scope]}[name]
    value = getattr(Settings(**{name: value}), name)
    return set(had) == ({value} if isinstance(value, str) else set(value))


def _place_for(old: Results, given: Settings) -> dict[str, Any]:
    """The new experiment's folder and seed. A rerun that goes on keeps the seed that its fresh ones came from."""
    parent, stem = os.path.split(old.location)
    storage = os.fspath(given.storage_path or given.local_dir or parent)
    if given.resume and not given.name:
        raise InputError("needs the name of the rerun to go on with. Give name too.", ("resume",))
    names = (f"{stem}_rerun{f'_{number}' if number > 1 else ''}" for number in itertools.count(1))
    name = given.name or next(each for each in names if not store_at(os.path.join(storage, each)).exists())
    store = store_at(os.path.join(storage, name))
    if store.location == old.location:
        raise InputError("is that of the experiment to rerun, which stays as it is. Choose another.", ("name",))
    seed = store.read_manifest().seed if given.resume and store.exists() else secrets.randbelow(2**31)
    return {"storage_path": storage, "name": name, "seed": seed if given.seed is None else given.seed}


def _inherited(old: Results, given: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in old.manifest.settings.items() if name not in NOT_IN_A_RERUN}
    if not any(each.get(name) for each in (kept, given) for name in ("trainable", "command")):
        raise InputError(f"is missing, and {old.location} names none, as it is a Study's. Give one.", ("trainable",))

    def restored(names: Iterable[str], known: Mapping[str, Any]) -> dict[str, Any]:
        manifest = msgspec.structs.replace(old.manifest, settings={n: kept[n] for n in names}, space={}, repeats=1)
        return stored_settings(manifest, store_at(old.location), known)

    try:
        settings = restored(kept.keys() - set(OPTIONAL_CODE), given)
    except NeedsScriptError as error:
        problem = str(error).partition(" Rerun the script")[0]
        raise NeedsScriptError(f"{problem} Give that to tuner.rerun(), as in tuner.rerun(path, train).") from None
    for name in OPTIONAL_CODE:
        if name in kept and name not in given:
            try:
                settings[name] = restored([name], {})[name]
            except NeedsScriptError:
                warn(f"The rerun goes without the search's {name}, which its folder cannot name. Give it to keep it.")
    return settings
