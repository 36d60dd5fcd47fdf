"""Proof that the checks of `chaos.py --bucket` can fail."""

import pytest

from benchmarks import chaos, chaos_bucket, chaos_trial

RESULTS, CHECKPOINTS, _, RERUN, _ = chaos_bucket.FAULTS
LOSS = {"kind": "lost", "finished": []}


def acknowledged(at, is_saved=False):
    return {"kind": "acknowledged", "trial": "t00000", "step": 4, "token": "unknown", "saved": is_saved, "at": at}


@pytest.mark.parametrize(
    ("before", "faults"),
    [
        ([], set()),
        ([acknowledged(0, is_saved=True), acknowledged(9), LOSS], set()),
        ([acknowledged(0), acknowledged(11), LOSS], {RESULTS}),
        ([acknowledged(0, is_saved=True), acknowledged(11), LOSS], {RESULTS, CHECKPOINTS}),
        ([{**LOSS, "finished": ["t00000"]}], {RERUN}),
    ],
)
def test_only_the_last_ten_seconds_are_excused(run_inline, tmp_path, before, faults):
    analysis = run_inline(chaos_trial.train, config={"lr": 0.1, "log": str(tmp_path / "log")})
    events, notes = map(chaos.notes_in, (tmp_path / "exp" / "journal.jsonl", tmp_path / "log"))
    counts, _ = chaos_bucket.audit(events, before + notes, analysis, chaos.SCENARIOS["asha"])
    assert {fault for fault in chaos_bucket.FAULTS if counts[fault]} == faults
