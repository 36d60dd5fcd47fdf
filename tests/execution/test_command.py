import json
import sys
import textwrap

import pytest

import tuner
from tests.execution.support import assert_none_survive, file_of, results, statuses
from tuner.errors import InputError, TunerError
from tuner.execution.trial.failures import OutOfMemoryError
from tuner.schedulers import PopulationBasedTraining

ECHO = """
import json, os, sys
seen = {name: value for name, value in os.environ.items() if name.startswith("TUNER_")}
print(json.dumps({"argv": sys.argv[1:], "file": open(seen["TUNER_CONFIG_FILE"]).read(), "cwd": os.getcwd(), **seen}))
"""


def python(source, *arguments, **options):
    return tuner.Command(
        [sys.executable, "-c", textwrap.dedent(source).replace("{", "{{").replace("}", "}}"), *arguments], **options
    )


def test_values_arrive_as_they_are_and_no_shell_sees_them(run_both, tmp_path):
    odd = f"a b; touch {tmp_path}/x $(id) `id` 'q' \"d\" * {{lr}} \\n é"
    config = {"lr": 1e-5, "text": odd, "model": {"layers": [64, 32], "bias": False}, "a.b": None}
    arguments = ["--lr={lr}", "{text}", "{model.layers}", "{model/layers[1]}", "{model.bias}", "{a.b}", "{lr:.1e}"]
    [trial] = run_both(python(ECHO, *arguments), config=config).trials
    seen = trial.last_result
    assert seen["argv"] == ["--lr=1e-05", odd, "[64, 32]", "32", "false", "null", "1.0e-05"]
    assert json.loads(seen["TUNER_CONFIG"]) == json.loads(seen["file"]) == config
    assert (seen["TUNER_TRIAL_DIR"], seen["TUNER_TRIAL_ID"], seen["TUNER_SEED"]) == (
        trial.path,
        "t00000",
        str(trial.seed),
    )
    assert "TUNER_CHECKPOINT" not in seen and not (tmp_path / "x").exists()


def test_a_config_too_large_for_a_variable_is_still_in_its_file(run_inline):
    [trial] = run_inline(python(ECHO), config={"words": "w" * 200_000}).trials
    assert "TUNER_CONFIG" not in trial.last_result and len(trial.last_result["file"]) > 200_000


def test_results_come_from_json_lines_and_patterns_on_both_streams(run_inline):
    script = (
        r"""echo starting; echo '{"loss": 3}'; echo 'loss=2.5, acc=1'; printf 'loss=9\rloss=2\r\n'; printf loss=1"""
    )
    patterns = {"loss": r"loss=(\S+)", "acc": r"acc=(\S+)"}
    analysis = run_inline(tuner.Command(["sh", "-c", script], patterns))
    assert analysis.history()["loss"].tolist() == [3, 2.5, 2, 1]
    assert analysis.history()["acc"].count() == 1
    assert file_of(analysis.trials[0], "output.log").startswith("starting\n")
    on_stderr = run_inline(tuner.Command(["sh", "-c", "echo loss=4 >&2"], patterns), name="other")
    assert results(on_stderr, "loss") == [4]


LINGERING = """cd "$0"; touch pid-shell-$$; sleep 300 & touch pid-child-$!
(trap 'sleep 0.2; touch saved; exit' TERM; touch ready; while :; do sleep 1; done) >/dev/null 2>&1 & touch pid-slow-$!
until [ -e ready ]; do :; done
"""


def test_a_stop_ends_the_whole_group_though_the_program_never_flushes(run_both, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.runner.deadlines.RETURN_LIMIT_S", 0.1)
    script = LINGERING + """perl -e 'print qq({"loss": 1}\\n); sleep 300'"""
    analysis = run_both(tuner.Command(["sh", "-c", script, tmp_path]), stop={"training_iteration": 1})
    assert (statuses(analysis), results(analysis, "loss")) == (["TERMINATED"], [1])
    assert (tmp_path / "saved").exists()  # a process whose parent has gone still gets its time
    assert_none_survive(tmp_path)


def test_a_program_that_ignores_sigterm_is_killed(run_inline, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.execution.command.program._PATIENCE_S", 0.1)
    monkeypatch.setattr("tuner.runner.deadlines.RETURN_LIMIT_S", 0.1)
    script = """trap '' TERM; touch "$0/pid-deaf-$$"; echo '{"done": true}'; exec sleep 300"""
    assert statuses(run_inline(tuner.Command(["sh", "-c", script, tmp_path]))) == ["TERMINATED"]
    assert_none_survive(tmp_path)


def test_what_a_finished_program_leaves_running_is_ended(run_both, tmp_path):
    analysis = run_both(tuner.Command(["sh", "-c", LINGERING + """echo '{"loss": 1}'""", tmp_path]))
    assert statuses(analysis) == ["TERMINATED"]
    assert_none_survive(tmp_path)


@pytest.mark.ray
def test_a_timeout_ends_the_whole_group(run_ray, tmp_path):
    command = tuner.Command(["sh", "-c", LINGERING + "wait", tmp_path])
    [trial] = run_ray(command, trial_timeout_s=1.5, raise_on_failed_trial=False).trials
    assert trial.stop_reason == "timeout"
    assert_none_survive(tmp_path)


@pytest.mark.parametrize(
    ("script", "detail"),
    [
        ("echo no such data >&2; exit 3", "the command exited with code 3: no such data"),
        ("kill -9 $$", "the command was killed: Killed"),
        ("echo loss=high", "the metric 'loss' must be a number, got 'high'"),
    ],
)
def test_a_failure_says_how_the_program_ended(run_inline, script, detail):
    command = tuner.Command(["sh", "-c", script], {"loss": r"loss=(\S+)"})
    [trial] = run_inline(command, metric="loss", mode="min", raise_on_failed_trial=False).trials
    assert trial.status == "ERROR" and trial.stop_detail.startswith(detail)
    assert "Traceback" not in trial.error


MEMBER = """
import os, sys, tuner
if "TUNER_CHECKPOINT" in os.environ:
    print('{"log": "starting"}')
saved = tuner.get_checkpoint()
total, start = saved.load() if saved else (0, 0)
try:
    for step in range(start + 1, 5):
        total += float(sys.argv[1])
        tuner.report({"total": total, "id": tuner.get_context().get_trial_id()}, checkpoint=(total, step))
except Exception:
    print("swallowed")
finally:
    print("cleaned up")
"""


def test_a_python_command_reports_checkpoints_and_takes_part_in_pbt(run_both):
    pbt = PopulationBasedTraining(perturbation_interval=2, synch=True, quantile_fraction=0.5)
    settings = {"config": {"x": tuner.uniform(1, 9)}, "metric": "total", "mode": "max", "num_samples": 2, "seed": 0}
    analysis = run_both(python(MEMBER, "{x}"), scheduler=pbt, **settings)
    assert results(analysis, "training_iteration") == [4, 4] and results(analysis, "id") == ["t00000", "t00001"]
    assert sorted(len(analysis.ancestry(trial)) for trial in analysis.trials) == [1, 2]
    for trial in analysis.trials:
        expected = sum(stint.config["x"] * (stint.end - stint.start) for stint in analysis.ancestry(trial))
        assert trial.last_result["total"] == pytest.approx(expected) == trial.checkpoint.load()[0]
        assert set(file_of(trial, "output.log").splitlines()) == {"cleaned up", '{"log": "starting"}'}


FLAKY = """
import os, sys, tempfile, tuner
is_retry = "TUNER_CHECKPOINT" in os.environ
start = int(open(os.environ["TUNER_CHECKPOINT"] + "/step").read()) if is_retry and sys.argv[1] == "true" else 0
for step in range(start + 1, 4):
    with tempfile.TemporaryDirectory() as folder:
        open(folder + "/step", "w").write(str(step))
        tuner.report({"step": step}, checkpoint=tuner.Checkpoint.from_directory(folder))
    if step == 2 and not is_retry:
        sys.exit(1)
"""


@pytest.mark.parametrize("loads", [True, False])
def test_a_retry_counts_each_step_once_whether_or_not_it_reads_its_checkpoint(run_inline, loads, caplog):
    history = run_inline(python(FLAKY, "{loads}"), config={"loads": loads}, max_failures=1).history()
    assert history["step"].tolist() == history["training_iteration"].tolist() == [1, 2, 3]
    assert ("counted from iteration 1 again" in caplog.text) != loads


def test_the_folder_alone_can_extend_it(run_inline, tmp_path):
    run_inline(tuner.Command("echo loss={x}", {"loss": r"=(\S+)"}), config={"x": tuner.uniform(0, 1)})
    analysis = tuner.run(storage_path=tmp_path, name="exp", resume=True, num_samples=3)
    assert results(analysis, "loss") == [trial.config["x"] for trial in analysis.trials] and len(analysis.trials) == 3


@pytest.mark.parametrize(
    ("arguments", "patterns", "message"),
    [
        ("echo {lrr}", None, "is not in config. Did you mean 'lr'"),
        ("no-such-program", None, "there is no program"),
        ("A=1 echo", None, "start the command with `env`"),
        (["echo hello"], None, "each argument is an item of its own"),
        ("echo a | tee b", None, "needs a shell"),
        ("echo 'a", None, "Close the quote"),
        ("", None, "must name a program"),
        ("echo", {"loss": "loss=("}, "metric_patterns.loss: .* is not a regular expression"),
        ("echo", {"loss": "loss"}, "needs brackets"),
    ],
)
def test_bad_commands_are_refused_before_anything_starts(run_inline, tmp_path, arguments, patterns, message):
    with pytest.raises(InputError, match=message):
        run_inline(tuner.Command(arguments, patterns), config={"lr": 1})
    assert not (tmp_path / "exp").exists()


@pytest.mark.parametrize(
    ("script", "kind"),
    [("kill -9 $$", OutOfMemoryError), ("sh -c 'kill -9 $$'; exit $?", OutOfMemoryError), ("kill $$", TunerError)],
)
def test_a_sigkill_that_tuner_did_not_send_is_taken_for_a_lack_of_memory(run_inline, script, kind):
    def train(config):
        with pytest.raises(TunerError) as failure:
            tuner.Command(["sh", "-c", script])(config)
        return {"kind": failure.type.__name__}

    assert results(run_inline(train), "kind") == [kind.__name__]


def printing(*lines):
    script = "; ".join(f"echo {line}" for line in lines)
    return tuner.Command(["sh", "-c", script], metric_patterns={"loss": r"loss=(\S+)"})


def test_patterns_that_match_nothing_do_not_use_up_the_search(run_inline, capsys):
    analysis = run_inline(printing("loss: 1"), metric="loss", mode="min", num_samples=12)
    assert "5 trials have ended, and no line that they printed matches metric_patterns" in capsys.readouterr().err
    assert len(analysis.trials) == 5
    with pytest.raises(TunerError, match="No line of their output.log matches metric_patterns"):
        _ = analysis.best_trial


@pytest.mark.parametrize(("last", "is_warned"), [("best loss=1", True), ("epoch 3 loss=1", False), ("best 1", False)])
def test_a_summary_that_counts_as_a_result_is_pointed_out(run_inline, caplog, last, is_warned):
    run_inline(printing("epoch 1 loss=3", "epoch 2 loss=2", last), metric="loss", mode="min")
    assert (f"The line '{last}' is worded unlike" in caplog.text) is is_warned


def test_a_change_of_the_search_is_checked_as_a_new_search_is(run_inline, caplog):
    command, space = tuner.Command(["echo", '{{"loss": {lr}}}']), {"lr": tuner.uniform(0, 1)}
    run_inline(command, config=space, metric="loss", mode="min")
    run_inline(command, config={**space, "rate": tuner.uniform(0, 2)}, resume=True, allow_changes=True, num_samples=2)
    assert "arguments leave out rate" in caplog.text
