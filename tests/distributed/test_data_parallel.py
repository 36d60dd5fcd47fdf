import contextlib
import os
import signal

import pytest
import ray

import tuner
from tests.distributed import ddp
from tests.execution.support import assert_none_survive, file_of, hang_holding_the_gil, statuses
from tuner.distributed import data_parallel, parallel

pytestmark = pytest.mark.ray


@pytest.fixture
def run_ddp(run_ray, tmp_path):
    def run(rates, parameters=(), config=(), **settings):
        trainable = tuner.with_parameters(data_parallel(ddp.train, 2), folder=tmp_path, **dict(parameters))
        config = {"lr": tuner.grid_search(rates), **dict(config)}
        analysis = run_ray(trainable, config=config, metric="loss", mode="min", **settings)
        assert_none_survive(tmp_path)
        return analysis

    return run


def assert_as_if_alone(analysis, status="TERMINATED"):
    assert set(statuses(analysis)) == {status} and set(analysis.history()["rank"]) == {0}
    for trial in analysis.trials:
        rates = [stint.config["lr"] for stint in analysis.ancestry(trial) for _ in range(stint.start, stint.end)]
        assert trial.last_result["weights"] == pytest.approx(ddp.alone(rates), rel=1e-9)


def test_under_asha_a_stop_reaches_both_ranks_whether_or_not_both_report_and_they_stay_warm(run_ddp, tmp_path):
    scheduler = {"type": "asha", "grace_period": 2, "reduction_factor": 2}
    config = {"all_report": tuner.sample_from(lambda config: config["lr"] in (0.1, 0.002))}
    analysis = run_ddp([0.1, 0.002, 0.001, 0.2], config=config, scheduler=scheduler, reuse_actors=True)
    assert [(trial.config["all_report"], trial.iteration) for trial in analysis.trials] == [
        (True, 6), (True, 2), (False, 2), (False, 6)
    ]  # fmt: skip
    assert_as_if_alone(analysis)
    assert len(list(tmp_path.glob("pid-*"))) == 2
    expected = [f"rank {rank} {what}" for rank in (0, 1) for what in ("begins at 0", "ends")]
    for trial in analysis.trials[1:3]:
        assert sorted(line for line in file_of(trial, "output.log").splitlines() if "rank " in line) == expected


def test_under_pbt_both_ranks_take_over_the_donors_weights(run_ddp):
    scheduler = {"type": "pbt", "perturbation_interval": 2, "hyperparam_mutations": {"lr": tuner.uniform(0.001, 0.2)}}
    analysis = run_ddp([0.1, 0.001], scheduler=scheduler, seed=0, reuse_actors=True)
    assert [trial.iteration for trial in analysis.trials] == [6, 6]
    assert analysis.ancestry(analysis.trials[1])[0].trial_id == "t00000"
    assert_as_if_alone(analysis)


def test_a_killed_rank_restarts_from_the_checkpoint_and_the_rank_that_failed_first_is_named(run_ddp):
    analysis = run_ddp([0.1], {"has_accidents": True}, max_failures=1, raise_on_failed_trial=False)
    [trial] = analysis.trials
    assert analysis.history()["training_iteration"].tolist() == [1, 2, 3, 4, 5, 6]
    assert "rank 1 died" in file_of(trial, "error.txt") and "rank 1 begins at 3" in file_of(trial, "output.log")
    assert_as_if_alone(analysis, "ERROR")
    assert trial.stop_detail == "rank 1: ZeroDivisionError: division by zero" and "ddp.py" in trial.error


def test_a_rank_that_deadlocks_as_it_leaves_the_group_costs_no_result(run_ray, tmp_path):
    def train(config):
        import torch

        (tmp_path / f"pid-rank-{os.getpid()}").touch()
        torch.distributed.destroy_process_group = hang_holding_the_gil
        return {"loss": 1}

    def impatiently(config):
        parallel._CLEANUP_TIMEOUT_S = 0.5
        return on_ranks(config)

    on_ranks = data_parallel(train, 2)
    [trial] = run_ray(impatiently, resources_per_trial=on_ranks.resources).trials
    assert (trial.status, trial.last_result["loss"]) == ("TERMINATED", 1)
    assert_none_survive(tmp_path)


def test_shared_gpus_last_through_reuse_and_a_killed_relay_costs_no_retry(run_ray, tmp_path):
    def train(config):
        import torch

        saved, context, seen = tuner.get_checkpoint(), tuner.get_context(), [None, None]
        [own], visible = ray.get_gpu_ids(), os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        view = [visible.index(str(own)), context.get_local_rank(), int(os.environ["LOCAL_RANK"]), len(visible)]
        torch.distributed.all_gather_object(seen, view)
        for step in range(saved.load() if saved else 0, 3):
            if (config["kills"], step, saved, context.get_world_rank()) == (True, 1, None, 0):
                relay = tuner.execution.session.current._rank_config.relay
                os.kill(ray.get(relay.__ray_call__.remote(lambda relay: os.getpid())), signal.SIGKILL)
            with contextlib.suppress(Exception):
                tuner.report({"step": step, "seen": seen, "pid": os.getpid()}, checkpoint=step + 1)

    trainable = data_parallel(train, 2, resources_per_worker={"gpu": 1}, share_cuda_visible_devices=True)
    analysis = run_ray(trainable, config={"kills": tuner.grid_search([False, True])}, reuse_actors=True)
    history = analysis.history()
    assert statuses(analysis) == ["TERMINATED"] * 2 and analysis.trials[1].num_failures == 0
    assert history["step"].tolist() == [0, 1, 2] * 2
    assert history["seen"].tolist() == [[[0, 0, 0, 2], [1, 1, 1, 2]]] * 6
    assert history["pid"].value_counts().tolist() == [4, 2]
