"""The executor on clusters that grow, drain, fill up and break."""

from pathlib import Path

import pytest

import tuner
from tests.execution.fleet import Dies, Fleet, Stopped
from tests.execution.support import EachTurn, cut, statuses, until
from tuner.errors import StorageError, TunerError
from tuner.execution.ray import executor, pool, stalls
from tuner.execution.ray.worker import Shape, State, Worker
from tuner.execution.transport.messages import Storing
from tuner.model.executor import Failure, FailureSource
from tuner.model.resources import Resources
from tuner.search import BasicVariantGenerator, ConcurrencyLimiter

KILLED = 128 + 9


@pytest.fixture
def fleet(run_here, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "_TICK_S", 0.01)
    return Fleet(run_here, tmp_path / "exp")


def rewinds(analysis):
    lines = Path(analysis.experiment_path, "journal.jsonl").read_text().splitlines()
    return [line for line in lines if line.startswith('{"event":"rewound"')]


@pytest.mark.parametrize(
    ("settings", "requests"),
    [
        ({"num_samples": 20}, 20),
        ({"num_samples": 20, "max_concurrent_trials": 6}, 6),
        ({"num_samples": 20, "search_alg": ConcurrencyLimiter(BasicVariantGenerator(), 3)}, 3),
        ({"num_samples": 5, "repeats": 4}, 20),
        ({"num_samples": -1, "time_budget_s": 600}, pool.MAX_REQUESTS),
    ],
)
def test_the_autoscaler_sees_as_many_requests_as_could_run_and_no_config_is_chosen(fleet, settings, requests):
    seen = []

    def has_settled():
        seen.append(len(fleet.pending))
        return seen[-5:] == [seen[-1]] * 5 and seen[-1] >= requests

    analysis = fleet.run(stop=EachTurn(has_settled), **settings)
    assert max(seen) == requests and analysis.trials == [] and not fleet.pending


def test_requests_are_withdrawn_as_the_trials_that_they_were_for_start_elsewhere(fleet):
    def play(trial):
        trial.report()
        if trial.job.trial == 0:
            until(lambda: len(fleet.pending) == 9)
            fleet.add_node("b", 3)
        until(lambda: len(fleet.begun) >= 4)
        if trial.job.trial == 9:
            until(lambda: not fleet.pending)

    fleet.add_node("a", 1)
    analysis = fleet.run(play, num_samples=10)
    assert statuses(analysis) == ["TERMINATED"] * 10 and {node for _, node in fleet.begun} == {"a", "b"}


def test_shapes_that_depend_on_the_config_are_requested_for_many_trials_too(fleet):
    def grow():
        if len(fleet.pending) == 8 and not fleet.free:
            fleet.add_node("a", 3)

    trainable = tuner.with_resources(lambda config: None, lambda config: {"cpu": config["cpu"]})
    config = {"cpu": tuner.grid_search([1, 3, 2, 0.5])}
    analysis = fleet.run(trainable=trainable, config=config, num_samples=2, stop=EachTurn(grow))
    assert statuses(analysis) == ["TERMINATED"] * 8


def test_on_a_busy_cluster_each_config_is_chosen_when_it_can_run(fleet, caplog, monkeypatch):
    class Counts(tuner.Callback):
        most = 0

        def on_trial_start(self, iteration, trials, trial, **info):
            self.most = max(self.most, sum(not each.is_finished() for each in trials))

    def free_two():
        if "other work on this Ray leaves 0 CPU" in caplog.text:
            caplog.clear()
            fleet.free["shared"] = 2

    monkeypatch.setattr(stalls, "_PATIENCE_S", 0.02)
    monkeypatch.setattr(stalls, "_INTERVAL_S", 0.02)
    fleet.add_node("shared", 64, free=0)
    analysis = fleet.run(num_samples=30, callbacks=[counts := Counts()], stop=EachTurn(free_two))
    assert statuses(analysis) == ["TERMINATED"] * 30 and counts.most == 2


def test_a_draining_node_gets_no_trial_and_its_own_move_at_their_next_checkpoints(fleet):
    def play(trial):
        if trial.job.trial == 1:  # it cannot be saved, so it stays
            trial.report()
            until(lambda: (0, "new") in fleet.begun)
        elif trial.job.trial == 0:
            if trial.node == "spot":
                until(lambda: len(fleet.begun) == 3 and len(fleet.running) == 2)
                fleet.cluster.draining = {"spot"}
                until(lambda: len(fleet.placed) == 2)  # the idle worker has left
                fleet.add_node("new", 1)
            while trial.job.iteration < 5:
                trial.report(saves=trial.job.iteration == 2)

    fleet.add_node("spot", 3)
    analysis = fleet.run(play, num_samples=3)
    history = analysis.trial_dataframes["t00000"]
    assert list(history["node"]) == ["spot"] * 3 + ["new"] * 2
    assert statuses(analysis) == ["TERMINATED"] * 3 and {trial.num_failures for trial in analysis.trials} == {0}
    assert ["its node was draining" in line and '"iteration":3' in line for line in rewinds(analysis)] == [True]


def lose_node(fleet, trial):
    fleet.remove_node(trial.node)
    fleet.add_node(f"{trial.node}+", 1)
    raise Dies(RuntimeError("the node has died"), None)


def test_a_config_that_takes_its_nodes_down_fails_in_the_end(fleet):
    def play(trial):
        trial.report()
        if trial.job.trial == 0:
            lose_node(fleet, trial)

    fleet.add_node("a", 1)
    analysis = fleet.run(play, num_samples=2)
    assert statuses(analysis) == ["ERROR", "TERMINATED"]
    assert "its node was lost, 4 times with no progress" in analysis.trials[0].stop_detail


def test_a_trial_that_gets_on_may_lose_any_number_of_nodes(fleet):
    def play(trial):
        trial.report(saves=True)
        if trial.job.iteration < 10:
            lose_node(fleet, trial)

    fleet.add_node("a", 1)
    [trial] = fleet.run(play).trials
    assert (trial.status, trial.iteration, trial.num_failures) == ("TERMINATED", 10, 0)


@pytest.mark.parametrize(
    ("death", "is_blamed"),
    [((RuntimeError("the actor died"), None), False), ((None, -9), False), ((None, 1), True), ((None, 128 + 15), True)],
    ids=["actor", "fork server", "trial exits", "trial terminated"],
)
def test_only_the_death_of_its_own_process_is_a_trials_fault(fleet, death, is_blamed):
    def play(trial):
        trial.report()
        if trial.job.attempt == 1:
            raise Dies(*death)

    fleet.add_node("a", 1)
    [trial] = fleet.run(play, max_failures=1).trials
    assert (trial.status, trial.num_failures) == ("TERMINATED", is_blamed)


def test_a_trial_that_kills_its_helpers_is_not_retried_for_ever(fleet):
    def play(trial):
        raise Dies(None, -9)

    fleet.add_node("a", 1)
    assert statuses(fleet.run(play, raise_on_failed_trial=False)) == ["ERROR"]


# Only its first attempt is sure to have neighbours, since the others may finish before its next.
@pytest.mark.parametrize(("bears", "status"), [(3, "TERMINATED"), (-1, "ERROR")])
def test_a_trial_that_runs_out_of_memory_gets_fewer_neighbours_until_it_is_alone(fleet, caplog, bears, status):
    allowed = []

    def play(trial):
        trial.report()
        if trial.job.trial == 0:
            until(lambda: len(fleet.begun) >= 8)
            [own] = (worker for worker in list(fleet.placed) if worker.job and worker.job.trial == 0)
            allowed.append(8 - own.shape.reserved["cpu"])
            assert trial.job.resources["cpu"] == 1
            if allowed[-1] > bears:
                raise Dies(None, KILLED)
        else:
            until(lambda: (0, "a") in fleet.begun and len(rewound) > 0)

    rewound = []
    fleet.add_node("a", 8)
    analysis = fleet.run(
        play, num_samples=12, stop=EachTurn(lambda: "out of memory" in caplog.text and rewound.append(1))
    )
    assert statuses(analysis) == [status] + ["TERMINATED"] * 11
    assert allowed[0] == 7 and allowed[1] == 3 and allowed == sorted(set(allowed), reverse=True)
    assert analysis.trials[0].num_failures == (status == "ERROR")
    assert caplog.text.count("fewer trials beside it") == 1


FULL = Failure(
    "Cannot write /tmp/x: No space left on device. Everything recorded so far is safe.", "", FailureSource.STORAGE
)


def test_one_nodes_full_disk_costs_only_that_node(fleet, caplog):
    fleet.add_node("full", 2)
    fleet.add_node("sound", 1)
    analysis = fleet.run(lambda trial: FULL if trial.node == "full" else trial.report(), num_samples=20)
    assert set(analysis.history()["node"]) == {"sound"} and statuses(analysis) == ["TERMINATED"] * 20
    assert 1 <= sum(node == "full" for _, node in fleet.begun) <= 2
    assert caplog.text.count("start on the node full. Cannot write /tmp/x: No space left on device.") == 1


@pytest.mark.parametrize("nodes", [1, 10])
def test_a_disk_that_is_full_for_every_node_stops_the_run_and_fails_no_trial(fleet, tmp_path, nodes):
    for name in range(nodes):
        fleet.add_node(str(name), 1)
    with pytest.raises(StorageError, match="No space left"):
        fleet.run(lambda trial: FULL, num_samples=3)
    assert "ERROR" not in statuses(tuner.load(tmp_path / "exp"))


def test_a_node_that_cannot_start_workers_is_left_out_and_the_last_one_ends_the_run(fleet, caplog):
    fleet.broken = {"old"}
    fleet.add_node("old", 1)
    with pytest.raises(TunerError, match="same Python.*No module named 'tuner'"):
        fleet.run(name="alone")
    fleet.__init__(fleet._run, fleet._files.root)
    fleet.broken = {"old"}
    fleet.add_node("old", 1)
    fleet.add_node("new", 1)
    analysis = fleet.run()
    assert list(analysis.history()["node"]) == ["new"] and rewinds(analysis) == []
    assert "start on the node old" in caplog.text


@pytest.mark.parametrize("excuse", ["storing", "cut off"])
def test_the_time_for_cleaning_up_does_not_run_while_it_sends_its_files_or_is_cut_off(fleet, monkeypatch, excuse):
    turns = []

    def play(trial):
        with pytest.raises(Stopped):
            trial.report()
        if excuse == "storing":
            trial.link.send(Storing())
        else:
            cut(trial.link)
        turns.clear()
        until(lambda: len(turns) > 60)

    monkeypatch.setattr(executor, "CLEANUP_LIMIT_S", 0.3)
    fleet.add_node("a", 1)
    stop = EachTurn(lambda: turns.append(1))
    monkeypatch.setattr(EachTurn, "__call__", lambda self, trial_id, result: True)
    assert statuses(fleet.run(play, stop=stop)) == ["TERMINATED"]
    assert len(turns) > 60 and fleet.killed == []


def test_a_paused_trial_goes_on_only_once_its_last_attempt_has_exited(fleet):
    overlaps = []

    class PausesOnce(tuner.schedulers.TrialScheduler):
        def decide(self, trial, result, rng):
            return "PAUSE" if result.iteration == 1 else "CONTINUE"

        def next_trial(self, paused, rng):
            return next(iter(paused))

    def play(trial):
        overlaps.append(len(fleet.running))
        try:
            trial.report(saves=True)
        except Stopped:
            turns.clear()
            until(lambda: len(turns) > 20)

    turns = []
    fleet.add_node("a", 2)
    analysis = fleet.run(play, scheduler=PausesOnce(), metric="x", mode="min", stop=EachTurn(lambda: turns.append(1)))
    assert analysis.trials[0].iteration == 2 and overlaps == [1, 1]


def test_only_workers_on_the_drivers_node_get_its_environment(fleet, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", "hush-hush")
    fleet.add_node("head", 1)
    fleet.add_node("other", 1)
    fleet.run(lambda trial: until(lambda: len(fleet.welcomes) == 2) and None, num_samples=2)
    assert fleet.welcomes["head"].environment["SERVICE_KEY"] == "hush-hush"
    assert fleet.welcomes["other"].environment == {} and "hush-hush" not in repr(fleet._config)


def test_a_shape_that_no_longer_fits_does_not_hold_up_other_configs(fleet):
    def play(trial):
        trial.report()
        if trial.node == "large":
            fleet.cluster.draining = {"large"}

    fleet.add_node("large", 8)
    fleet.add_node("small", 2)
    trainable = tuner.with_resources(lambda config: None, lambda config: {"cpu": config["cpu"]})
    analysis = fleet.run(play, trainable, config={"cpu": tuner.grid_search([8, 1, 2])}, max_concurrent_trials=1)
    assert list(analysis.history()["node"]) == ["large", "small", "small"]


@pytest.mark.parametrize("knows_what_is_free", [True, False])
def test_a_retry_for_memory_does_not_wait_for_cpus_that_other_work_holds(fleet, monkeypatch, knows_what_is_free):
    reserved = []

    def play(trial):
        until(lambda: len(fleet.begun) >= 4)
        if trial.job.trial == 0:
            reserved.extend(
                each.shape.reserved["cpu"] for each in list(fleet.placed) if each.job and not each.job.trial
            )
            if trial.job.attempt == 1:
                return Failure("MemoryError", "")
        return trial.report()

    monkeypatch.setattr(pool, "_STUCK_S", 0.05)
    fleet.add_node("shared", 8, free=4)
    fleet.cluster.free = {"shared": {}} if knows_what_is_free else {}
    assert statuses(fleet.run(play, num_samples=8)) == ["TERMINATED"] * 8
    assert reserved == [1, 3 if knows_what_is_free else 1]


def test_the_retry_after_a_full_disk_does_not_go_to_an_idle_worker_on_that_node(fleet):
    def play(trial):
        until(lambda: len(fleet.begun) >= 3)
        if (trial.job.trial, trial.node) == (0, "full"):
            until(lambda: sum(worker.state is State.IDLE for worker in list(fleet.placed)) == 2)
            fleet.add_node("sound", 1)
            return FULL
        return trial.report()

    fleet.add_node("full", 3)
    assert statuses(fleet.run(play, num_samples=3)) == ["TERMINATED"] * 3
    assert [node for number, node in fleet.begun if number == 0] == ["full", "sound"]


def test_a_trial_that_dies_on_a_draining_node_is_not_blamed(fleet):
    def play(trial):
        if trial.node == "spot":
            fleet.cluster.draining = {"spot"}
            raise Dies(None, 128 + 15)
        trial.report()

    fleet.add_node("spot", 1)
    fleet.add_node("other", 1)
    [trial] = fleet.run(play).trials
    assert (trial.status, trial.num_failures) == ("TERMINATED", 0)


@pytest.mark.parametrize("waits_for", ["its files", "another worker"])
def test_no_time_limit_runs_while_none_of_the_users_code_does(fleet, use_clock, waits_for):
    now, turns = [0.0], []

    def let_an_hour_pass():
        now[0] += 3600
        turns.clear()
        until(lambda: len(turns) > 3)

    def play(trial):
        trial.report()
        if waits_for == "its files":
            trial.link.send(Storing())
            until(lambda: any(worker.state is State.STORING for worker in list(fleet.placed)))
            let_an_hour_pass()

    def drain(node):
        if waits_for == "another worker" and node == "a":
            fleet.cluster.draining = {"a"}
            until(lambda: not fleet.placed)
            let_an_hour_pass()
            fleet.add_node("b", 1)

    use_clock(lambda: now[0])
    fleet.before_ready = drain
    fleet.add_node("a", 1)
    assert statuses(fleet.run(play, trial_timeout_s=60, stop=EachTurn(lambda: turns.append(1)))) == ["TERMINATED"]


def test_all_that_pass_a_rung_of_hyperband_are_requested_at_once(fleet):
    def play(trial):
        if trial.job.iteration == 1 and not passed:
            passed.append(until(lambda: len(fleet.pending) == 2))
        while True:
            trial.report(saves=True, loss=trial.job.trial)

    passed, scheduler = [], tuner.schedulers.HyperBandScheduler(max_t=9)
    fleet.add_node("a", 1)
    fleet.run(play, scheduler=scheduler, metric="loss", mode="min", num_samples=9)
    assert passed == [True]


def test_a_worker_cannot_skip_a_state():
    worker = Worker(0, Shape(Resources.parse({}), Resources.parse({})))
    with pytest.raises(AssertionError, match="from REQUESTED to BUSY"):
        worker.move(State.BUSY)
