"""Which checkpoints stay. Restart points, donors and the best are kept beyond any limit."""

import math
import random
import time

import pytest

import tuner
from tuner.analysis.ranking import best_from
from tuner.model.decision import Action, Decision
from tuner.model.events import StopReason, TrialExploited, TrialReopened
from tuner.model.executor import Report
from tuner.storage import retention
from tuner.storage.files import TrialFiles, checkpoint_key
from tuner.storage.memory import MemoryStore
from tuner.study.lifecycle import begin, final_results, open_study
from tuner.study.stop_rules import StopCause


def on_disk(folder):
    return {(int(path.parts[-3][1:]), int(path.name[-6:])) for path in folder.glob("trials/*/*/checkpoint_*")}


@pytest.fixture
def kept(run_inline, tmp_path):
    """Runs a trial for each curve, with a checkpoint at every step. Gives the (trial, iteration) left."""

    def train(config):
        for step, value in enumerate(config["curve"], 1):
            assert value != "fail"
            tuner.report(value if isinstance(value, dict) else {"loss": value}, checkpoint=step)

    def kept(*curves, **settings):
        config = {"curve": tuner.grid_search(list(curves))}
        run_inline(train, config=config, **{"metric": "loss", "mode": "min", **settings})
        return on_disk(tmp_path / "exp")

    return kept


def test_all_are_kept_by_default(kept):
    assert kept([3, 1], [2]) == {(0, 1), (0, 2), (1, 1)}


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_each_trial_keeps_its_best_and_the_winner_its_last(kept, tmp_path, mode, sign):
    curves = ([sign * value for value in curve] for curve in ([5, 2, 3, 9], [1, 4, 2, 6], [math.nan, 7, 8, math.nan]))
    assert kept(*curves, mode=mode, keep_checkpoints_num=2) == {(0, 2), (0, 3), (1, 1), (1, 3), (1, 4), (2, 2), (2, 3)}
    assert tuner.load(tmp_path / "exp").best_checkpoint.load() == 4


def test_the_experiment_keeps_its_best(kept):
    assert kept([5, 4], [3, 1, 9], [2, 8], [7, 3.5], keep_best_checkpoints=2) == {(1, 2), (2, 1), (3, 2)}


def test_with_no_metric_the_newest_stay(kept):
    assert kept([1, 2, 3], [3, 2, 1], metric=None, mode=None, keep_checkpoints_num=1) == {(0, 3), (1, 3)}


@pytest.mark.parametrize(("name", "iteration"), [("size", 1), ("min-size", 2)])
def test_another_metric_can_rank_them_even_if_it_is_not_always_a_number(kept, name, iteration):
    curve = [{"loss": 5, "size": size} for size in (9, 1, "n/a", 4)]
    assert kept([0], curve, keep_checkpoints_num=1, checkpoint_score_attr=name) == {(0, 1), (1, iteration)}


def test_a_failed_trial_keeps_its_restart_point_and_does_not_cost_the_best_step(kept, tmp_path):
    assert kept([3, 5], [1, 9, "fail"], keep_best_checkpoints=1) == {(0, 1), (0, 2), (1, 1), (1, 2)}
    assert tuner.load(tmp_path / "exp").best(scope="all").checkpoint.load() == 1


def test_every_trial_of_the_pareto_front_keeps_its_last(kept):
    curves = ([{"a": a, "b": b}] for a, b in ((3, 3), (1, 5), (5, 1), (2, 2), (4, 4)))
    assert kept(*curves, metric=["a", "b"], mode="min", keep_best_checkpoints=1) == {(1, 1), (2, 1), (3, 1)}


def test_a_limit_given_on_a_resume_applies_to_what_is_there(kept):
    assert len(kept([3, 2, 1], [4, 5])) == 5
    assert kept([3, 2, 1], [4, 5], resume=True, keep_checkpoints_num=1) == {(0, 3), (1, 1)}


def test_a_resume_clears_away_what_a_crash_left_but_not_the_trials_own_files(run_inline, folder):
    (folder / "trials/t00000/attempt_1/checkpoint_000003").mkdir()
    (folder / "trials/t00000/checkpoint_000009").mkdir()
    run_inline(lambda config: 1, resume=True)
    assert on_disk(folder) == {(0, 2), (1, 2)}
    assert (folder / "trials/t00000/checkpoint_000009").is_dir()


def test_a_checkpoint_taken_only_for_a_pause_goes_once_superseded(run_inline, tmp_path):
    class Pauser(tuner.schedulers.TrialScheduler):
        def decide(self, trial, result, rng):
            return Action.PAUSE

    class Counter(tuner.Trainable):
        def step(self):
            return {"done": self.iteration == 5}

        def save_checkpoint(self, folder):
            return {}

        def load_checkpoint(self, state):
            pass

    run_inline(Counter, scheduler=Pauser(), checkpoint_freq=4, checkpoint_at_end=True)
    assert on_disk(tmp_path / "exp") == {(0, 4), (0, 6)}


class Bench:
    """Interleaves trials at random on a real study, and keeps a plain record of every checkpoint taken."""

    def __init__(self, folder, seed, **limits):
        given = {"metric": "loss", "mode": "min", "search_alg": "random", "num_samples": 7, "seed": 0, **limits}
        store = MemoryStore()  # it deletes at once
        store.files = TrialFiles(str(folder))
        self.study = open_study(store, given, resume=False, launch_dir=".", clock=time.time)
        begin(self.study)
        self.folder, self.rng, self.settings = folder, random.Random(seed), self.study.experiment.settings
        self.taken = []  # (loss, trial, iteration, path), oldest first
        self.restart, self.last_loss = {}, {}

    def act(self):
        study, rng = self.study, self.rng
        running = [trial for trial in study.state.trials if trial.status == "RUNNING"]
        if len(running) < 3 and study.start_next():
            return
        trial, dice = rng.choice(running), rng.random()
        donors = [other for other in running if other.restart]
        if dice < 0.15:
            study.complete(trial)
        elif dice < 0.18:
            study.end(trial, StopCause(StopReason.ERROR, "it failed"), "it failed")
        elif dice < 0.33 and donors:
            donor = rng.choice(donors).number
            self.restart[trial.number] = path = self.restart[donor]
            study.record(TrialExploited(trial.number, Decision(Action.EXPLOIT, donor=donor), path, time=0))
        else:
            loss, iteration, path = rng.choice([*range(12), math.nan]), trial.iteration + 1, None
            self.last_loss[trial.number] = math.inf if math.isnan(loss) else loss
            if rng.random() < 0.7:
                self.restart[trial.number] = path = checkpoint_key(trial.number, 1, iteration)
                (self.folder / path).mkdir(parents=True)
                self.taken.append((self.last_loss[trial.number], trial.number, iteration, path))
            study.report(trial, Report(iteration, {"loss": loss}, 0, 0, path))

    def must_be_kept(self):
        """Worked out from scratch."""
        trials = self.study.state.trials
        ranking = sorted(self.taken, key=lambda each: (each[0], -self.taken.index(each)))  # the newer wins a tie
        own = [[each for each in ranking if each[1] == trial.number] for trial in trials]
        survivors = [each for each in ranking if each in own[each[1]][: self.settings.keep_checkpoints_num]]
        paths = {each[3] for each in survivors[: self.settings.keep_best_checkpoints]}
        paths |= {path for number, path in self.restart.items() if trials[number].status != "TERMINATED"}
        ended_well = {trial.number for trial in trials if trial.status == "TERMINATED"}
        steps = [each for each in self.taken if each[1] in ended_well and each[0] < math.inf]
        paths |= {each[3] for each in sorted(steps)[:1]}
        finals = [(loss, number) for number, loss in self.last_loss.items() if number in ended_well and loss < math.inf]
        for _, winner in sorted(finals)[:1]:
            paths.update([each[3] for each in self.taken if each[1] == winner][-1:])
        return paths

    def on_disk(self):
        return {each[3] for each in self.taken if (self.folder / each[3]).exists()}


@pytest.mark.parametrize(("per_trial", "overall"), [(1, None), (2, None), (None, 1), (None, 4), (1, 3), (2, 3)])
def test_retention_agrees_with_a_slow_obvious_version(tmp_path, per_trial, overall):
    for seed in range(25):
        bench = Bench(tmp_path / str(seed), seed, keep_checkpoints_num=per_trial, keep_best_checkpoints=overall)
        while not bench.study.finished:
            bench.act()
            spare = bench.on_disk() - bench.must_be_kept()
            assert bench.must_be_kept() <= bench.on_disk(), seed
            assert len(spare) <= 2 * 3  # each of the three running trials may yet have the best step, or win
        assert not spare, seed


def test_a_config_may_still_win_while_a_repeat_of_its_rival_can_be_retried(run_inline):
    losses = [0.1, None, 0.3, 0.3]

    def train(config):
        name = tuner.get_context().get_trial_id()
        tuner.report({"loss": losses[int(name[1:])] + 0}, checkpoint=name)

    settings = {"metric": "loss", "mode": "min", "num_samples": 2, "repeats": 2, "keep_best_checkpoints": 1}
    run_inline(train, raise_on_failed_trial=False, **settings)
    losses[1] = 0.9
    assert run_inline(train, resume=True, resume_errored=True).best_checkpoint.load() == "t00002"


def test_a_limit_given_on_a_resume_looks_at_a_long_trial_once(run_inline, tmp_path, monkeypatch):
    with tuner.Study({}, metric="loss", mode="min", search_alg="random", path=tmp_path / "exp") as study:
        trial = study.ask()
        for step in range(60):
            study.report(trial, -step, checkpoint=step)
    calls, best_step_of = [], retention._best_step_of
    monkeypatch.setattr(retention, "_best_step_of", lambda trial: calls.append(trial) or best_step_of(trial))
    run_inline(lambda config: None, resume=True, num_samples=1, keep_checkpoints_num=1)
    assert on_disk(tmp_path / "exp") == {(0, 60)} and len(calls) <= 4


class Driver:
    """A real study, whose events a test chooses one by one."""

    def __init__(self, **settings):
        given = {"metric": "loss", "mode": "min", "search_alg": "random", "num_samples": 4, "seed": 0, **settings}
        self.study = open_study(MemoryStore(), given, resume=False, launch_dir=".", clock=time.time)
        self.files = self.study.store.files
        begin(self.study)

    def report(self, trial, loss, saves=True, temporary=False):
        iteration = trial.iteration + 1
        key = checkpoint_key(trial.number, trial.attempts, iteration) if saves else None
        if key:
            self.files.put(key, lambda folder: None)
        if temporary:
            self.study._awaiting_save[trial.number] = None
        self.study.report(trial, Report(iteration, {"loss": loss}, 0, 0, key, on_request=temporary))
        return key

    def train(self, *losses):
        trial = self.study.start_next()
        return trial, [self.report(trial, loss) for loss in losses]

    def end(self, trial, reason):
        self.study.end(trial, StopCause(reason, ""), "failed" if reason is StopReason.ERROR else None)


@pytest.mark.parametrize("limit", ["keep_checkpoints_num", "keep_best_checkpoints"])
def test_what_start_overs_leave_behind_is_bounded_by_the_limit_and_displaces_nothing(limit):
    driver = Driver(**{limit: 1})
    trial, first = driver.train(5, 1, 6, 7)
    for _ in range(10):
        handed = trial.restart.key
        driver.study.start_over(trial, "it did not load its checkpoint")
        _, latest = driver.train(8, 9)
        assert set(driver.files.keys()) == {first[1], first[3], handed, *latest}
    latest += [driver.report(trial, loss) for loss in (9, 9)]
    driver.study.complete(trial)
    assert set(driver.files.keys()) == {first[1], latest[0], latest[3]}


def test_a_trial_that_starts_over_and_ends_sooner_keeps_its_furthest_checkpoint():
    driver = Driver(keep_checkpoints_num=1)
    trial, first = driver.train(1, 2, 3)
    driver.study.start_over(trial, "restart_errored")
    driver.train(4)
    driver.study.complete(trial)
    assert driver.files.exists(first[2]) and not driver.files.exists(first[1])


def test_a_temporary_checkpoint_outlasts_a_start_over_but_not_a_successor():
    driver = Driver()
    trial = driver.study.start_next()
    keys = [driver.report(trial, 1, temporary=True) for _ in range(2)]
    driver.study.start_over(trial, "restart_errored")
    _, latest = driver.train(1, 1, 1)
    driver.study.complete(trial)
    assert driver.files.keys() == [keys[1], *latest]


def test_a_trial_that_the_budget_has_cut_keeps_its_restart_point_and_beats_nobody():
    driver = Driver(keep_best_checkpoints=1)
    rival, keys = driver.train(2, 3)
    driver.study.complete(rival)
    cut, _ = driver.train(0)
    restart = driver.report(cut, 1, temporary=True)
    driver.end(cut, StopReason.TIME_BUDGET)
    assert all(map(driver.files.exists, [*keys, restart]))
    driver.study.record(TrialReopened(cut.number, time=0))
    driver.report(cut, 9)
    driver.study.complete(cut)
    assert driver.files.exists(keys[1]) and not driver.files.exists(restart)


def winner_after_random_events(seed, **settings):
    """Trials fail, are cut, and go on again. Gives the checkpoint of the winner after each run."""
    rng, driver = random.Random(seed), Driver(**settings)
    study, winners = driver.study, []
    for _ in range(3):
        while not study.finished:
            running = list(study.state.by_status["RUNNING"].values())
            if len(running) < 3 and study.start_next():
                continue
            trial, dice = rng.choice(running), rng.random()
            if dice < 0.25:
                driver.end(trial, rng.choice([StopReason.COMPLETED, StopReason.ERROR, StopReason.TIME_BUDGET]))
            else:
                driver.report(trial, rng.random(), saves=dice < 0.8, temporary=dice < 0.45)
        if ranking := final_results(study).ranking:
            checkpoint = best_from(ranking[0]).checkpoint
            winners.append(checkpoint and checkpoint.path.removeprefix(driver.files.root))
            assert not checkpoint or driver.files.exists(checkpoint.path)
        for trial in study.state.trials:
            if trial.before_cut:
                study.record(TrialReopened(trial.number, time=0))
            elif trial.status == "ERROR":
                study.rewind(trial, "resume_errored")
    return winners


@pytest.mark.parametrize("limit", [{}, {"keep_checkpoints_num": 1}, {"keep_best_checkpoints": 1}], ids=str)
@pytest.mark.parametrize("scope", ["last", "all"])
@pytest.mark.parametrize("repeats", [1, 2])
def test_the_winner_has_the_checkpoint_that_it_would_have_if_none_were_deleted(monkeypatch, limit, scope, repeats):
    for seed in range(12):
        found = winner_after_random_events(seed, scope=scope, repeats=repeats, **limit)
        with monkeypatch.context() as patch:
            patch.setattr(retention.Retention, "due", lambda self: [])
            assert found == winner_after_random_events(seed, scope=scope, repeats=repeats), seed
