import math

import pytest

import tuner
from tests.schedulers.test_auto import blank, crossing, steady
from tuner.execution.simulated import Step
from tuner.simulation import simulate

UNIT = {"x": tuner.uniform(0, 1), "noise": tuner.uniform(0, 1)}


@pytest.fixture
def explain(cli, run_inline, tmp_path):
    def run(loss, *arguments, steps=1, **settings):
        def train(config):
            saved = tuner.get_checkpoint()
            for step in range(saved.load() if saved else 0, steps):
                tuner.report({"loss": loss(config)}, checkpoint=step + 1 if steps > 1 else None)

        settings = {"config": UNIT, "num_samples": 15, "seed": 0, "raise_on_failed_trial": False, **settings}
        run_inline(train, metric="loss", mode="min", **settings)
        return cli("explain", str(tmp_path / "exp"), *arguments).output

    return run


def bowl(config):
    return (config["x"] - 0.5) ** 2


def test_each_stop_has_its_numbers(explain):
    config = {"x": tuner.grid_search([0.33, 0.41])}
    scheduler = {"type": "asha", "grace_period": 3, "max_t": 9}
    output = explain(lambda c: c["x"], steps=9, config=config, num_samples=1, scheduler=scheduler)
    assert "t00001 loss=0.41: stopped by the scheduler: loss 0.41 at iteration 3; the rung's cut-off was 0.33" in output
    assert "never acted" not in output


def test_a_healthy_experiment_has_no_findings(explain):
    assert "Findings: nothing looks wrong.\n" in explain(bowl)


@pytest.mark.parametrize(
    ("domain", "sign", "words"),
    [
        (tuner.loguniform(1e-4, 1), 1, "lower bound of its range, 0.0001"),
        (tuner.randint(1, 6), -1, "upper bound of its range, 5"),
        (tuner.choice([64, 16, 32]), -1, "upper bound of its range, 64"),
    ],
)
def test_a_best_value_at_a_bound(explain, domain, sign, words):
    output = explain(lambda c: sign * c["m"]["x"], config={**UNIT, "m": {"x": domain}}, num_samples=60)
    assert words in output and "The best m/x" in output and "The best noise" not in output


@pytest.mark.parametrize(
    ("scheduler", "steps", "why"),
    [
        ("asha", 1, "each trial reported only once"),
        ({"type": "median", "grace_period": 9}, 3, "its grace_period is 9, and no trial went past iteration 3"),
        ({"type": "asha", "time_attr": "epoch"}, 3, "no trial reported its time_attr, 'epoch'"),
        ("auto", 1, "each trial reported only once"),
        ("pbt", 3, "Lower perturbation_interval"),
    ],
)
def test_a_scheduler_that_never_acted(explain, scheduler, steps, why):
    output = explain(bowl, steps=steps, scheduler=scheduler, num_samples=4)
    assert "never acted: " in output and why in output


def test_failures_that_share_an_error_and_a_region(explain):
    def loss(config):
        if config["x"] > 0.6:
            raise MemoryError(f"tried to allocate {config['x']} GiB")
        return math.nan if config["x"] < 0.2 else 1

    output = explain(loss, num_samples=18, max_initial_failures=None)
    assert "failures share one error: MemoryError: tried to allocate" in output
    assert "They all have x of 0." in output and "or more, and no trial that finished does" in output
    assert "ended on NaN or infinity" in output


@pytest.mark.parametrize("has_levelled", [True, False])
def test_a_search_that_has_levelled_off(explain, has_levelled):
    losses = iter([max(40 - n, 30 * has_levelled) for n in range(40)])
    assert ("levelled off" in explain(lambda c: next(losses), num_samples=40)) == has_levelled


def test_the_story_of_one_trial(explain, cli):
    scheduler = {"type": "pbt", "perturbation_interval": 2, "synch": True}
    points = [{"x": 0.9}, {"x": 0.5}]
    output = explain(bowl, "0", steps=3, num_samples=2, scheduler=scheduler, points_to_evaluate=points)
    assert "paused at iteration 2" in output and "took over from t00001 at iteration 2: loss 0.16" in output
    result = cli("explain", "exp", "t00002")
    assert result.exit_code == 2 and "Its trials are t00000 to t00001" in result.stderr


@pytest.fixture
def explain_curves(cli, tmp_path):
    def run(loss, scheduler):
        def curve(config):
            return [Step({"loss": loss(config["x"], epoch)}) for epoch in range(1, 28)]

        settings = {"config": UNIT, "num_samples": 60, "search_alg": "random", "seed": 0, "scheduler": scheduler}
        simulate(curve, 1, tmp_path / "exp", metric="loss", mode="min", **settings)
        return cli("explain", str(tmp_path / "exp")).output

    return run


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        (steady, "Results at iteration 3 ranked configs as iteration 27 did"),
        (crossing, "Results at iteration 1 favoured configs that did worse at iteration 27"),
        (blank, "Results at iteration 9 said little about those at iteration 27"),
    ],
)
def test_what_the_auto_scheduler_has_learned(explain_curves, loss, words):
    output = explain_curves(loss, "auto")
    assert words in output and "too early" not in output and ("never acted" in output) == (loss is blank)


@pytest.mark.parametrize("scheduler", ["median", {"type": "asha", "max_t": 27, "reduction_factor": 3}])
@pytest.mark.parametrize("loss", [steady, crossing])
def test_a_fixed_scheduler_that_judges_too_early(explain_curves, scheduler, loss):
    assert ("The scheduler judges too early" in explain_curves(loss, scheduler)) == (loss is crossing)


def test_a_scheduler_is_not_blamed_where_nothing_was_reported(explain):
    output = explain(bowl, steps=0, scheduler="asha", num_samples=4)
    assert "has reported a result" in output and "never acted" not in output
