"""Checkpoints of programs that do not import tuner. These never wait, so they are far ahead of it."""

import os
from pathlib import Path

import pytest

import tuner
from tests.execution.support import results
from tuner.errors import TunerError
from tuner.execution.command.saved_folders import SavedFolders
from tuner.schedulers import PopulationBasedTraining

COUNTER = """
step=0 total=0
if [ -n "$TUNER_CHECKPOINT" ]; then
  cp -r "$TUNER_CHECKPOINT" "$TUNER_SAVE_DIR/work"
  read -r step total <"$TUNER_SAVE_DIR/work/state"
  echo spoilt >"$TUNER_SAVE_DIR/work/state"
fi
while [ $step -lt 6 ]; do
  step=$((step + 1)) total=$((total + $1))
  mkdir "$TUNER_SAVE_DIR/0$step"
  printf "$step " >"$TUNER_SAVE_DIR/0$step/state"
  [ $step = "$2" ] && [ -z "$TUNER_CHECKPOINT" ] && exit 1
  echo $total >>"$TUNER_SAVE_DIR/0$step/state"
  printf "$0\\n" $total 0$step
done
"""
JSON = '{{"total": %s, "tuner_checkpoint": "%s"}}'


def counter(line=JSON, dies_at=0, **patterns):
    return tuner.Command(["sh", "-c", COUNTER, line, "{x}", dies_at], patterns)


def stored(trial):
    return [path.read_text().split() for path in sorted(Path(trial.path).glob("attempt_*/checkpoint_*/state"))]


@pytest.mark.parametrize(
    "command",
    [
        counter(dies_at=4),
        counter("total=%s tuner_checkpoint=%s", 4, total=r"total=(\S+)"),
        counter("total=%s, saved to %s", 4, total=r"total=(\S+)", tuner_checkpoint=r"saved to (\S+)"),
    ],
)
def test_each_result_gets_its_own_checkpoint_and_a_half_written_one_is_never_used(run_inline, command, caplog):
    analysis = run_inline(command, config={"x": 10}, max_failures=1)
    [trial] = analysis.trials
    assert analysis.history()["total"].tolist() == [10, 20, 30, 40, 50, 60] and trial.num_failures == 1
    assert stored(trial) == [[str(step), str(10 * step)] for step in range(1, 7)]
    assert "tuner_checkpoint" not in trial.last_result and "counted from iteration 1" not in caplog.text
    assert not [name for name in os.listdir(trial.path) if name.startswith(".")]


def test_it_is_paused_and_copied_under_pbt_and_keeps_few_checkpoints(run_inline):
    pbt = PopulationBasedTraining(perturbation_interval=2, synch=True, quantile_fraction=0.5)
    settings = {"config": {"x": tuner.randint(10, 99)}, "metric": "total", "mode": "max", "num_samples": 2, "seed": 0}
    analysis = run_inline(counter(), scheduler=pbt, keep_checkpoints_num=1, **settings)
    assert results(analysis, "training_iteration") == [6, 6]
    assert any(len(analysis.ancestry(trial)) > 1 for trial in analysis.trials)
    for trial in analysis.trials:
        expected = sum(stint.config["x"] * (stint.end - stint.start) for stint in analysis.ancestry(trial))
        assert trial.last_result["total"] == expected and stored(trial)[-1] == ["6", str(expected)]
        assert len(stored(trial)) < 4


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo n=1 tuner_checkpoint=typo", "has no such folder"),
        ("echo n=1 tuner_checkpoint=$TUNER_TRIAL_DIR", "has no such folder"),
        ("echo n=1 tuner_checkpoint=.", "has no such folder"),
        ("echo n=1 tuner_checkpoint=a; echo n=2 tuner_checkpoint=$PWD/a/", "for a second time"),
        ("echo n=1; echo tuner_checkpoint=a", "holds no result"),
        ("mkdir b; echo n=1 tuner_checkpoint=b", "was empty"),
    ],
)
def test_what_could_pair_a_result_with_the_wrong_files_fails_the_trial(run_inline, script, message):
    command = tuner.Command(
        ["sh", "-c", f'cd "$TUNER_SAVE_DIR"; mkdir a; touch a/model; {script}'], {"n": r"\bn=(\S+)"}
    )
    [trial] = run_inline(command, raise_on_failed_trial=False).trials
    assert trial.status == "ERROR" and message in trial.stop_detail


def test_a_folder_stays_until_the_next_is_named_and_must_not_change_while_it_is_stored(tmp_path):
    crashed, saved = SavedFolders(str(tmp_path)), SavedFolders(str(tmp_path))
    assert not os.path.exists(crashed.path)
    for name in "12":
        Path(saved.path, name).mkdir()
        Path(saved.path, name, "model").touch()
    with saved.take("1").as_directory():
        pass
    assert sorted(os.listdir(saved.path)) == ["1", "2"]
    with (
        pytest.raises(TunerError, match="changed after its name was printed"),
        saved.take("2").as_directory() as folder,
    ):
        Path(folder, "model").write_text("more")
    assert os.listdir(saved.path) == ["2"]
