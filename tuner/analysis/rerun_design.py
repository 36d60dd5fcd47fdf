"""What a rerun was set up to test, as its manifest keeps it."""

from __future__ import annotations

import msgspec

from tuner.errors import StorageError
from tuner.storage.manifest import MANIFEST_FILE, Manifest

BASELINE = "the baseline"


class Candidate(msgspec.Struct, frozen=True):
    """One config of a rerun."""

    name: str  # the id of the trial that it comes from, or BASELINE
    values: list[float] = []  # what that trial reached, for each metric
    iteration: int = 0  # where it reached that
    caveat: str = ""  # why its own seed may not give that again


class Design(msgspec.Struct, frozen=True):
    """The first candidate is the winner. The trials of each are consecutive, with the seeds in the same order."""

    source: str  # the folder of the search
    candidates: list[Candidate]
    seeds: int | None = None  # how many fresh ones; None for each trial's own
    notes: list[str] = []


def design_of(manifest: Manifest) -> Design | None:
    if not (manifest.rerun and manifest.rerun.details):
        return None
    try:
        design = msgspec.convert(manifest.rerun.details, Design)
        if not design.candidates or len(design.candidates) * (design.seeds or 1) != len(manifest.rerun.seeds):
            raise msgspec.ValidationError("its configs and seeds do not fit together")
    except msgspec.ValidationError as error:
        raise StorageError(f"{MANIFEST_FILE}: rerun is damaged ({error}). Restore the file from a backup.") from None
    return design


def repeats_in(manifest: Manifest) -> int:
    """How many trials count as one config. Those of a rerun may differ in a seed that the config holds."""
    design = design_of(manifest)
    return (design and design.seeds) or manifest.repeats
