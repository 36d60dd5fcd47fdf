"""A short form of the chaos benchmark, and proof that its checks can fail."""

import json
import shutil

import pytest

from benchmarks import chaos, chaos_trial

SCENARIO = chaos.SCENARIOS["asha"]
LOST, UNSAVED, DOUBLED, RERUN, WRONG = chaos.FAULTS


@pytest.mark.ray
@pytest.mark.timeout(600)
def test_a_few_kills_lose_nothing(tmp_path):
    killed, counts = chaos.run(tmp_path, SCENARIO._replace(trials=30), kills=3, seed=0)
    assert killed.total() == 3 and counts["acknowledged results"] >= 90
    assert {fault: counts[fault] for fault in chaos.FAULTS} == dict.fromkeys(chaos.FAULTS, 0)


@pytest.mark.ray
@pytest.mark.timeout(600)
def test_a_kill_in_the_middle_of_an_exploit_keeps_the_lineage_and_every_row(tmp_path):
    scenario = chaos.SCENARIOS["pbt"]._replace(trials=8, targets={"exploiting driver": 1})
    killed, counts = chaos.run(tmp_path, scenario, kills=2, seed=0)
    assert killed == {"exploiting driver": 2} and counts["exploits"] >= 4
    assert {fault: counts[fault] for fault in chaos.FAULTS} == dict.fromkeys(chaos.FAULTS, 0)


def without_last_result(journal, log):
    """Leaves a journal that reads without complaint."""
    ending = {"event": "ended", "time": 0, "trial": 0, "reason": "completed", "detail": ""}
    return [ending if "decision" in event else event for event in journal if event["event"] != "ended"], log


def with_a_row_twice(journal, log):
    first, second, *_ = (event for event in journal if event["event"] == "result")
    second["metrics"]["step"] = first["metrics"]["step"]
    return journal, log


def with_a_line_twice(journal, log):
    return journal[:6] + journal[5:], log


def with_a_rerun(journal, log):
    finished = {"kind": "finished", "trial": "t00000", "steps": chaos_trial.STEPS}
    return journal, [
        *log,
        finished,
        {"kind": "began", "trial": "t00000", "step": chaos_trial.STEPS, "steps": chaos_trial.STEPS},
    ]


def with_a_restart_before_the_checkpoint(journal, log):
    return journal, [*log[:6], log[0], *log[1:]]


def with_a_bent_curve(journal, log):
    journal[5]["metrics"]["loss"] = 0.9
    return journal, log


@pytest.mark.parametrize(
    ("doctor", "faults"),
    [
        (lambda journal, log: (journal, log), set()),
        (without_last_result, {LOST}),
        (with_a_restart_before_the_checkpoint, {UNSAVED}),
        (with_a_row_twice, {DOUBLED}),
        (with_a_line_twice, {DOUBLED, WRONG}),
        (with_a_rerun, {RERUN}),
        (with_a_bent_curve, {WRONG}),
    ],
)
def test_a_doctored_folder_fails(run_inline, tmp_path, doctor, faults):
    files = tmp_path / "exp/journal.jsonl", tmp_path / "side.log"
    run_inline(chaos_trial.train, config={"lr": 0.5, "log": str(files[1])})
    for file, lines in zip(files, doctor(*map(chaos.notes_in, files)), strict=True):
        file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    counts = chaos.audit(tmp_path, SCENARIO)
    assert {fault for fault in chaos.FAULTS if counts[fault]} == faults
    assert chaos.verdict(counts) == bool(faults)


def test_the_step_on_which_a_trial_overran_its_limit_is_not_counted_as_lost(run_inline, tmp_path):
    run_inline(chaos_trial.train, config={"lr": 0.5, "log": str(tmp_path / "side.log")}, stop={"training_iteration": 3})
    assert [note["step"] for note in chaos.notes_in(tmp_path / "side.log")] == [0, 1, 2, 3, 4]
    counts = chaos.audit(tmp_path, SCENARIO)
    assert counts["acknowledged results"] == 3 and counts[LOST] == 0


def test_a_folder_without_its_last_checkpoint_fails(run_inline, tmp_path):
    analysis = run_inline(chaos_trial.train, config={"lr": 0.5, "log": str(tmp_path / "side.log")})
    shutil.rmtree(analysis.trials[0].checkpoint.path)
    assert chaos.audit(tmp_path, SCENARIO)[UNSAVED] == 1
