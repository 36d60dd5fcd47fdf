"""A trial's result does not depend on what ran before it."""

import gzip
import itertools
import os
import random
import signal
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray

import tuner
from tests.execution.rays import script
from tests.execution.support import file_of, hang, is_alive, results, statuses, until
from tuner.execution.transport.output_capture import OutputCapture, create_capture_file
from tuner.execution.worker.preload import leading_imports

ONE_BY_ONE = {"max_concurrent_trials": 1}
_names = itertools.count()


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module of the user's, and gives a trainable that calls its `train`. The driver does not import it."""

    def write(source):
        name = f"users_{next(_names)}"
        (tmp_path / f"{name}.py").write_text(f"import os, tuner\nHERE = {str(tmp_path)!r}\n{textwrap.dedent(source)}")
        monkeypatch.syspath_prepend(tmp_path)
        exec(f"def train(config):\n import {name}\n return {name}.train(config)", scope := {"__name__": "__main__"})
        return scope["train"]

    return write


@pytest.mark.ray
def test_untidy_trainables_in_any_order_see_what_they_would_in_a_new_process(run_ray):
    def train(config, **parameters):
        from tests.execution import untidy

        untidy.train(config, **parameters)

    trainable = tuner.with_parameters(train, data=np.full(300_000, 255, np.float32), rows=[1, 2, 3])
    settings = {"resources_per_trial": {"cpu": 2}, "raise_on_failed_trial": False}  # one worker, with two threads
    [fresh] = results(run_ray(trainable, config={"mess": 0}, name="fresh", **settings), "seen")
    luck = random.Random(0)
    order = [mess for _ in range(3) for mess in luck.sample(range(12), 12)]
    config = {"mess": tuner.sample_from(lambda config: order[config["n"]]), "n": tuner.grid_search(range(36))}
    analysis = run_ray(trainable, config=config, **settings)
    assert results(analysis, "seen") == [fresh] * 36 and fresh["data"] == [255, 3]
    assert [trial.config["mess"] for trial in analysis.trials if trial.error] == [10] * 3
    assert len(set(results(analysis, "parent"))) == 1


@pytest.mark.ray
@pytest.mark.parametrize(("reuse", "counts"), [("auto", [1, 1, 1]), (True, [1, 2, 3])])
def test_a_module_is_imported_once_a_worker_and_a_cache_needs_reuse_actors(run_ray, module, tmp_path, reuse, counts):
    train = module("""
        print("imported", file=open(HERE + "/imports", "a"))
        CACHE = []
        def train(config):
            CACHE.append(1)
            return {"count": len(CACHE)}
    """)
    assert results(run_ray(train, num_samples=3, reuse_actors=reuse, **ONE_BY_ONE), "count") == counts
    assert (tmp_path / "imports").read_text() == "imported\n"


UNFORKABLE = {
    "thread": "import concurrent.futures as f; POOL = f.ThreadPoolExecutor(1); POOL.submit(int); use = POOL.submit",
    "socket": "import socket; PAIR = socket.socketpair(); use = None",
    "process": "import subprocess; subprocess.Popen(['sleep', '300']); use = None",
    "exit handler": "import atexit; atexit.register(print); use = None",
    "ray": "import ray; ray.init(ignore_reinit_error=True); use = None",
}


@pytest.mark.ray
@pytest.mark.parametrize("leftover", UNFORKABLE.values(), ids=UNFORKABLE)
def test_an_import_that_a_fork_would_break_gets_a_new_process_for_each_trial(run_ray, module, leftover):
    train = module(f"""
        {leftover}
        IMPORTER = os.getpid()
        def train(config):
            use and use(int).result()
            return {{"pid": os.getpid(), "imported": IMPORTER == os.getpid()}}
    """)
    analysis = run_ray(train, num_samples=2, **ONE_BY_ONE)
    assert results(analysis, "imported") == [True] * 2 and len(set(results(analysis, "pid"))) == 2


@pytest.mark.ray
@pytest.mark.parametrize("reports_first", [False, True])
def test_a_trial_that_calls_ray_moves_into_its_actor_at_no_cost_to_its_retries(run_ray, reports_first):
    def train(config):
        if reports_first and not tuner.get_checkpoint():
            tuner.report({"answer": 0}, checkpoint=1)
        return {"answer": ray.get(ray.remote(lambda: 42).remote())}

    analysis = run_ray(train, num_samples=2, **ONE_BY_ONE)
    assert [(t.last_result["answer"], t.iteration, t.num_failures) for t in analysis.trials] == [
        (42, 1 + reports_first, 0)
    ] * 2


@pytest.mark.ray
def test_a_reference_into_rays_object_store_works_as_a_parameter(run_ray):
    analysis = run_ray(tuner.with_parameters(lambda config, data: {"n": ray.get(data)}, data=ray.put(5)))
    assert results(analysis, "n") == [5]


@pytest.mark.ray
def test_a_generator_that_was_not_seeded_differs_between_trials(run_ray, module):
    train = module("""
        import random, numpy as np
        FREE = [np.random.default_rng(), np.random.RandomState(), random.Random()]
        FIXED = [np.random.default_rng(2**100), np.random.RandomState(1), random.Random(1)]
        def train(config):
            return {"free": [each.random() for each in FREE], "fixed": [each.random() for each in FIXED]}
    """)
    analysis = run_ray(train, num_samples=2, **ONE_BY_ONE)
    (free_0, free_1), (fixed_0, fixed_1) = results(analysis, "free"), results(analysis, "fixed")
    assert fixed_0 == fixed_1 and not set(free_0) & set(free_1)


@pytest.mark.ray
def test_a_trial_ends_as_a_script_does(run_ray, module, tmp_path):
    train = module("""
        import atexit, subprocess, threading, time
        LOG, KEPT = open(HERE + "/log", "a"), []
        LOG.write("imported ")
        def train(config):
            folder = tuner.get_context().get_trial_dir()
            LOG.write("trial ")
            KEPT.append(open(folder + "/unflushed", "w"))
            KEPT[0].write("text")
            threading.Thread(target=lambda: time.sleep(0.3) or open(folder + "/thread", "w")).start()
            atexit.register(open, folder + "/atexit", "w")
            return {"server": subprocess.Popen(["sleep", "300"], start_new_session=True).pid}
    """)
    alive = []

    class Check(tuner.Callback):
        def on_trial_start(self, trials, **info):
            alive.extend(is_alive(trial.last_result["server"]) for trial in trials if trial.is_finished())

    for trial in run_ray(train, num_samples=2, callbacks=[Check()], **ONE_BY_ONE).trials:
        assert [file_of(trial, name) for name in ("unflushed", "thread", "atexit")] == ["text", "", ""]
    assert (tmp_path / "log").read_text() == "imported trial trial " and alive == [False]


@pytest.mark.ray
@pytest.mark.parametrize("reuse", ["auto", False, True])
def test_a_save_in_the_background_and_open_files_are_finished_in_any_process(run_ray, module, reuse):
    train = module("""
        import gzip, threading, time
        KEPT = []
        def train(config):
            folder = tuner.get_context().get_trial_dir()
            KEPT.extend([open(folder + "/log", "w"), gzip.open(folder + "/log.gz", "wt")])
            for file in KEPT:
                file.write("text")
            threading.Thread(target=lambda: time.sleep(1) or open(folder + "/model", "w")).start()
            return {"loss": 1}
    """)
    [trial] = run_ray(train, reuse_actors=reuse).trials
    assert [file_of(trial, name) for name in ("log", "model")] == ["text", ""]
    assert gzip.decompress(Path(trial.path, "log.gz").read_bytes()) == b"text"


SHARED = {
    "value": ("mp.Value('i', 0)", "X.value", "X.value = 1"),
    "event": ("mp.Event()", "X.is_set()", "X.set()"),
    "large array": ("mp.RawArray('b', 2**21)", "X[0]", "X[0] = 1"),
    "queue": ("mp.SimpleQueue()", "not X.empty()", "X.put(1)"),
    "file": ("tempfile.TemporaryFile()", "X.read()", "X.write(b'1')"),
    "folder": ("tempfile.mkdtemp(dir=HERE)", "os.listdir(X)", "open(X + '/cache', 'w')"),
    "removed folder": ("tempfile.mkdtemp(dir=HERE)", "not os.path.isdir(X)", "os.rmdir(X)"),
}


@pytest.mark.ray
@pytest.mark.parametrize(("made", "is_changed", "change"), SHARED.values(), ids=SHARED)
def test_what_an_import_makes_and_a_fork_does_not_copy_is_each_trials_own(run_ray, module, made, is_changed, change):
    train = module(f"""
        import multiprocessing as mp, tempfile
        X = {made}
        def train(config):
            was_changed = bool({is_changed})
            {change}
            return {{"was_changed": was_changed}}
    """)
    assert results(run_ray(train, num_samples=2, **ONE_BY_ONE), "was_changed") == [False, False]


@pytest.mark.ray
def test_a_lock_a_folder_and_an_ignored_sigchld_are_no_obstacle_to_forking(run_ray, module):
    train = module("""
        import multiprocessing, signal, tempfile
        LOCK, FOLDER = multiprocessing.Lock(), tempfile.mkdtemp(dir=HERE)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        def train(config):
            with LOCK:
                return {"parent": os.getppid(), "is_ignored": signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN}
    """)
    analysis = run_ray(train, num_samples=3, **ONE_BY_ONE)
    assert len(set(results(analysis, "parent"))) == 1 and all(results(analysis, "is_ignored"))


@pytest.mark.ray
def test_a_stray_abort_signal_does_not_pass_a_trial_off_as_finished(run_ray):
    def train(config):
        tuner.report(epoch=1)
        signal.raise_signal(signal.SIGUSR2)
        tuner.report(epoch=2)

    assert results(run_ray(train), "epoch") == [2]


@pytest.mark.ray
def test_what_a_library_imports_late_is_imported_once_a_worker(run_ray):
    def train(config):
        import numpy

        was_there = "numpy.testing" in sys.modules
        return {"was_there": was_there, "value": numpy.testing.assert_equal(1, 1)}

    assert results(run_ray(train, num_samples=2, **ONE_BY_ONE), "was_there") == [False, True]


def test_only_the_imports_that_come_first_are_made_ahead():
    def train(config):
        """Its docstring."""
        import xml.dom as dom
        from os import path

        os.environ["BACKEND"] = "torch"
        import wave

        return dom, path, wave

    assert list(leading_imports(train)) == ["xml.dom", "os", "os.path"]


@pytest.mark.ray
def test_a_large_array_is_held_once_and_may_be_changed(run_ray):
    def train(config, data):
        total = float(data.sum())
        data[0] = 0
        memory = psutil.Process().memory_info()
        return {"total": total, "own_mb": (memory.rss - memory.shared) / 2**20}

    analysis = run_ray(tuner.with_parameters(train, data=np.ones(25 * 2**20)), num_samples=3)
    assert results(analysis, "total") == [25 * 2**20] * 3 and max(results(analysis, "own_mb")) < 100


@pytest.mark.parametrize("reuse", ["auto", True])
def test_a_thread_that_a_trial_left_reports_into_no_other(run_both, tmp_path, reuse):
    def train(config):
        def monitor():
            until((tmp_path / "second").exists)
            tuner.report(owner=0)
            (tmp_path / "reported").touch()

        if config["n"] == 0:
            threading.Thread(target=monitor, daemon=True).start()
            (tmp_path / "pid").write_text(str(os.getpid()))
        elif (tmp_path / "pid").read_text() == str(os.getpid()):
            (tmp_path / "second").touch()
            until((tmp_path / "reported").exists)
        return {"owner": config["n"]}

    analysis = run_both(train, config={"n": tuner.grid_search([0, 1])}, reuse_actors=reuse, **ONE_BY_ONE)
    assert analysis.history()["owner"].tolist() == [0, 1]


@pytest.mark.ray
def test_the_scripts_own_classes_and_functions_can_be_pickled(tmp_path):
    source = """
        import multiprocessing, pickle, tuner
        def square(x):
            return x * x
        class Model:
            pass
        def train(config):
            with multiprocessing.get_context(config["method"]).Pool(1) as pool:
                return {"ok": pool.map(square, [3]) == [9] and type(pickle.loads(pickle.dumps(Model()))) is Model}
        if __name__ == "__main__":
            analysis = tuner.run(train, config={"method": tuner.grid_search(["fork", "spawn"])})
            assert [trial.last_result["ok"] for trial in analysis.trials] == [True, True]
    """
    with script(tmp_path, source) as driver:
        assert driver.wait(120) == 0


@pytest.mark.ray
def test_a_timeout_covers_an_import_that_hangs(run_ray, module, monkeypatch):
    monkeypatch.setattr("tuner.runner.deadlines.IMPORT_GRACE_S", 0.5)
    train = module(f"from {hang.__module__} import hang\nhang()")
    analysis = run_ray(train, trial_timeout_s=0.5, raise_on_failed_trial=False)
    assert statuses(analysis) == ["ERROR"] and "still importing" in analysis.trials[0].stop_detail


def test_output_that_has_been_sent_takes_no_disk_space(tmp_path):
    if (child := os.fork()) == 0:  # capturing takes over the process's streams
        try:
            capture = OutputCapture(create_capture_file(str(tmp_path / "out")))
            sent = sum(os.write(1, bytes(2**20)) and sum(len(o.data) for o in capture.take()) for _ in range(30))
            Path(tmp_path, "sent").write_text(str(sent))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert int((tmp_path / "sent").read_text()) == 30 * 2**20 and (tmp_path / "out").stat().st_blocks * 512 < 6 * 2**20
