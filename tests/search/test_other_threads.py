"""A search leaves the process-wide state that the user's other threads rely on as it is."""

import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from random import uniform

import nevergrad
import numpy as np
import pytest
from scipy import stats
from threadpoolctl import threadpool_info

import tuner
from tuner.search import TPESearch
from tuner.search.nevergrad import NevergradSearch
from tuner.search.skopt import SkOptSearch

X = {"x": tuner.uniform(0, 1)}


def configs_of(space, trials, **settings):
    study = tuner.Study(space, metric="m", mode="min", seed=0, num_samples=trials, **settings)
    while trial := study.ask():
        study.tell(trial, trial.number)
    return [trial.config for trial in study.analysis().trials]


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def draw():
    return np.random.random(), np.random.normal(), random.random(), uniform(0, 1), random.randrange(100)


def seed_globals():
    random.seed(1)
    np.random.seed(1)


def stream(length, function=draw):
    seed_globals()
    values = [function() for _ in range(length)]
    seed_globals()
    return values


def with_sample_from(meanwhile):
    def sample():
        meanwhile()
        return [*draw(), float(stats.norm.rvs())]

    return configs_of({"y": tuner.sample_from(sample)}, 3, search_alg="random")


def with_nevergrad(meanwhile):
    class UsesGlobals(nevergrad.optimization.base.Optimizer):
        def _internal_ask(self):
            meanwhile()
            warnings.warn("from the optimizer", stacklevel=1)
            return np.random.normal(size=self.dimension)

    return configs_of(X, 3, search_alg=NevergradSearch(UsesGlobals))


@pytest.mark.parametrize("search", [with_sample_from, with_nevergrad])
def test_a_search_and_another_thread_each_keep_their_random_stream(search):
    alone, expected, drawn = search(lambda: None), stream(10), []
    assert search(lambda: drawn.append(on_another_thread(draw))) == alone
    assert len(drawn) >= 3
    assert [*drawn, draw()] == expected[: len(drawn) + 1]


def test_a_thread_that_never_stops_drawing_keeps_its_stream():
    def draw_with_scipy():
        # scipy holds numpy's generator itself. Such a thread can be made to wait only if its lock is reentrant.
        can_wait = isinstance(np.random.get_bit_generator().lock, type(threading.RLock()))
        return *draw(), can_wait and stats.uniform.rvs()

    def keep_drawing():
        while not is_done.is_set():
            drawn.append(draw_with_scipy())

    space, is_done, drawn = {"y": tuner.sample_from(draw_with_scipy)}, threading.Event(), []
    alone, interval = configs_of(space, 200, search_alg="random"), sys.getswitchinterval()
    seed_globals()
    thread = threading.Thread(target=keep_drawing)
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        assert configs_of(space, 200, search_alg="random") == alone
    finally:
        is_done.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert drawn == stream(len(drawn), draw_with_scipy)


def with_skopt(meanwhile):
    import skopt

    with pytest.MonkeyPatch.context() as patch:
        ask = skopt.Optimizer.ask
        patch.setattr(skopt.Optimizer, "ask", lambda optimizer: meanwhile() or ask(optimizer))
        configs_of(X, 3, search_alg=SkOptSearch(n_initial_points=2))


@pytest.mark.parametrize("search", [with_nevergrad, with_skopt])
def test_only_the_librarys_own_warnings_are_silenced(search):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        search(lambda: on_another_thread(lambda: warnings.warn("from the user", stacklevel=1)))
    assert {str(each.message) for each in caught if "from the" in str(each.message)} == {"from the user"}


def test_the_blas_limit_is_not_set_where_another_thread_would_feel_it():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    class Watched(TPESearch):
        def _candidates(self, data, rng):
            seen.append(blas_threads())
            return super()._candidates(data, rng)

    seen, usual = [], blas_threads()
    if usual == {1}:
        pytest.skip("BLAS has one thread here anyway")
    on_another_thread(lambda: configs_of(X, 3, search_alg=Watched(n_initial_points=2)))
    assert seen == [usual] == [blas_threads()]
