"""Valid input that is probably a slip gets a warning, and its look-alikes get none."""

import pytest

import tuner

GOAL = "metric: loss\nmode: min\n"
SPACE = "config: {x: {uniform: [0, 1]}, net: {depth: {randint: [1, 4]}}, epochs: 3}\n"


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("stop: {loss: 0.1}", "once loss is 0.1 or more, though lower is better"),
        ("stop: {size: 0.1}", None),
        ("config: {lr: {type: loguniform, low: 1e-4, high: 1}}", "config.lr is a constant, though it looks like"),
        ("config: {net: {width: {values: [1, 2]}}}", "config.net.width is a constant"),
        ("config: {clip: {min: 0, max: {uniform: [1, 2]}}}", None),
        ("config: {min: 0, max: 1}", None),
        ("num_samples: 2\nconfig: {a: {b: [0.1, 2]}}", "config.a.b is a constant. To search its items, write {choice"),
        ("num_samples: 2\nconfig: {layers: [8, 8], x: {uniform: [0, 1]}}", None),
        ("num_samples: 2\nconfig: {gpus: [0]}", None),
        ("config: {layers: [8, 8]}", None),
        ("config: {scheduler: {type: asha}}", "move it out of config"),
        ("config: {scheduler: cosine}", None),
        ("cost: size", "cost has no effect: only the searchers auto and gp"),
        ("time_budget_s: 100", None),
    ],
)
@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_settings(run_yaml, text, warning, flags):
    result = run_yaml(GOAL + text, *flags)
    assert result.exit_code == 0
    assert warning in result.stderr if warning else "Warning" not in result.stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("command: python train.py {x}", "leave out net. Unless the program reads TUNER_CONFIG"),
        ("command: python train.py {x} {net.depth}", None),
        ("command: python train.py", None),
        ("command: python train.py\nmetric_patterns: {val_loss: (.+)}", "has val_loss, but not the metric 'loss'"),
        ("command: python trian.py", "exp.yaml:4: command: there is no file 'trian.py'"),
        ("command: python -m some.module", None),
    ],
)
def test_commands(cli, tmp_path, text, said):
    (tmp_path / "exp.yaml").write_text(GOAL + SPACE + text)
    stderr = cli("run", "exp.yaml", "--dry-run").stderr
    assert said in stderr if said else not stderr


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--num-samples", "9", "--set", "time_budget_s=1e-9"], "is spent, since it is summed over resumes"),
        (["--num-samples", "2"], "there are 3 trials already"),
        (["--set", "stop.training_iteration=9"], "finished trials do not train on"),
        (["--set", "config.epochs=4"], "No new trial will run: num_samples is the total"),
        (["--num-samples", "4"], None),
    ],
)
def test_a_resume_that_cannot_do_what_was_hoped_says_so(cli, run_yaml, flags, said):
    run_yaml(GOAL + SPACE + "num_samples: 3\nstop: {training_iteration: 1}")
    stderr = cli("resume", "tuner_results/exp", *flags).stderr
    assert said in stderr if said else "Warning" not in stderr


def test_another_metric_without_a_mode_says_which_way_it_was_ranked(cli, run_yaml, caplog):
    run_yaml(GOAL + SPACE)
    cli("best", "tuner_results/exp", "--metric", "size", "--mode", "min")
    assert not caplog.text
    cli("best", "tuner_results/exp", "--metric", "size")
    assert "its lowest value wins" in caplog.text


def test_a_bare_name_is_found_in_the_usual_folder(cli, run_yaml):
    run_yaml("")
    assert cli("status", "exp").stderr.endswith("tuner_results/exp?\n")


def test_a_checkpoint_older_than_the_best_result_says_so(cli, tmp_path):
    with tuner.Study({}, metric="loss", mode="min", path=tmp_path / "exp") as study:
        study.report(trial := study.ask(), {"loss": 2}, checkpoint="state")
        study.tell(trial, 1)
    assert "It is from iteration 1, not 2" in cli("best", "exp").stdout


@pytest.mark.parametrize(
    ("results", "said"),
    [
        ([{"price": 1}], "ended without a number of 0 or more for the cost, 'dollars'"),
        ([{"dollars": 3}, {"dollars": 2}], "cost, dollars, fell from 3 to 2"),
        ([{}, {"dollars": 2}, {"dollars": 2}, {}], None),
    ],
)
def test_a_cost_that_is_not_a_running_total(run_inline, caplog, results, said):
    def train(config):
        for result in results:
            tuner.report({"loss": config["x"], **result})

    space = {"x": tuner.uniform(0, 1)}
    run_inline(train, config=space, metric="loss", mode="min", cost="dollars", search_alg="auto", num_samples=2)
    assert caplog.text.count(said) == 1 if said else not caplog.text
