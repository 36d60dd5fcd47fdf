"""The Ray that tuner starts by itself."""

import importlib
import ipaddress
import json
import os
import signal
import tempfile
from pathlib import Path

import psutil
import pytest
import ray

import tuner
from tests.execution.rays import quiet_ray, script
from tests.execution.support import (
    OnResult,
    assert_none_survive,
    hang,
    is_alive,
    results,
    statuses,
    until,
)
from tuner.errors import InputError
from tuner.execution.ray import internals

QUIET_DRIVER = """
    import json, os, sys
    from pathlib import Path

    def refuse_outward(event, arguments):
        address = arguments[1] if event in ("socket.connect", "socket.sendto") else None
        if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1", "localhost"):
            Path("outward").write_text(repr(address))
            raise OSError("refused by the test")

    sys.addaudithook(refuse_outward)
    import ray  # as many scripts do, which fixes some of its settings before tuner can
    import tuner
    from tests.execution.support import until

    def train(config):
        Path("draft").write_text(json.dumps({
            "gcs": ray.get_runtime_context().gcs_address,
            "auth": ray._raylet.get_authentication_mode() == ray._raylet.AuthenticationMode.TOKEN,
            "clustering": ray._private.ray_constants.ENABLE_RAY_CLUSTER,
        }))
        os.rename("draft", "facts")
        until(Path("inspected").exists)

    tuner.run(train, search_alg="random")
"""


@pytest.mark.ray
def test_it_is_quiet_on_the_network(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    # Should the API server start after all, this file keeps it from asking which cloud it is on.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with (
        tempfile.TemporaryDirectory() as short,  # a socket's path must be
        script(tmp_path, QUIET_DRIVER, {**environment, "HOME": str(home), "TMPDIR": short}) as driver,
    ):
        until(lambda: (tmp_path / "facts").exists() or driver.poll() is not None)
        tree = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
        commands, listening = [], []
        for process in tree:
            try:
                command = process.cmdline()
                sockets = [each for each in process.net_connections() if not each.raddr]
            except psutil.NoSuchProcess:
                continue
            commands.append(" ".join(command[:3]))
            listening += [(each.laddr.ip.removeprefix("::ffff:"), commands[-1]) for each in sockets]
        (tmp_path / "inspected").touch()
        assert driver.wait() == 0

    facts = json.loads((tmp_path / "facts").read_text())
    assert (facts["gcs"].rpartition(":")[0], facts["auth"], facts["clustering"]) == ("127.0.0.1", True, False)
    assert any("gcs_server" in command for _, command in listening)
    assert [each for each in listening if not ipaddress.ip_address(each[0]).is_loopback] == []
    assert [command for command in commands if "dashboard.py" in command or "monitor.py" in command] == []
    assert not (tmp_path / "outward").exists()
    assert not (home / ".ray" / "auth_token").exists()
    assert "differs from the versions" not in (tmp_path / "log").read_text()
    until(lambda: not any(is_alive(process.pid) for process in tree))


@pytest.mark.ray
def test_a_killed_driver_leaves_no_process(tmp_path):
    source = """
        from pathlib import Path
        import tuner
        from tests.execution.support import hang, hang_holding_the_gil, start_children

        def train(config):
            start_children(".")
            Path(f"ready-{config['hang'].__name__}").touch()
            config["hang"]()

        config = {"hang": tuner.grid_search([hang, hang_holding_the_gil])}
        tuner.run(train, config=config, search_alg="random", resources_per_trial={"cpu": 0.5})
    """
    with script(tmp_path, source) as driver:
        until(lambda: len(list(tmp_path.glob("ready-*"))) == 2 or driver.poll() is not None)
        for process in psutil.Process(driver.pid).children(recursive=True):
            (tmp_path / f"pid-{process.name().replace('/', '')}-{process.pid}").touch()
        driver.kill()
        assert driver.wait() == -signal.SIGKILL
    assert_none_survive(tmp_path)


@pytest.mark.ray
def test_only_tuner_says_why_a_worker_has_died(tmp_path):
    """To Ray, a worker that tuner kills at a timeout or at Ctrl-C has had "an unexpected system error" too."""
    source = """
        import os, signal
        import tuner

        def train(config):
            if config["dies"]:
                os.kill(os.getpid(), signal.SIGKILL)
            return {"x": 1}

        config = {"dies": tuner.grid_search([True, False])}
        tuner.run(train, config=config, max_concurrent_trials=1, reuse_actors=True, address="local")
    """
    with script(tmp_path, source) as driver:
        assert driver.wait() == 0
    output = (tmp_path / "log").read_text()
    assert "the trial's process died" in output and "Ray said: " in output
    assert "(raylet)" not in output


@pytest.mark.ray
def test_a_process_can_run_again_also_after_its_ray_has_died(run_here):
    def kill_raylet(result):
        (raylet,) = (child for child in psutil.Process().children() if child.name() == "raylet")
        raylet.kill()

    def train(config):
        if tuner.get_checkpoint() is None:
            tuner.report({"step": 1}, checkpoint=1)
            hang()
        return {"step": 2}

    importlib.import_module("tuner.launch")
    token, handler = os.environ.get("RAY_AUTH_TOKEN"), signal.getsignal(signal.SIGTERM)
    with pytest.raises(tuner.TunerError, match="raylet process has died"):
        run_here(train, callbacks=[OnResult(kill_raylet)])
    assert list(run_here(train, resume=True, callbacks=[]).history()["step"]) == [1, 2]
    assert not ray.is_initialized()
    assert (os.environ.get("RAY_AUTH_TOKEN"), signal.getsignal(signal.SIGTERM)) == (token, handler)


@pytest.mark.ray
@pytest.mark.skipif(psutil.virtual_memory().available < 8 * 2**30, reason="needs memory to spare")
def test_a_trial_that_runs_out_of_memory_fails_alone(run_here):
    def train(config):
        if config["is_greedy"]:
            held = []
            while len(held) < 80:  # bounded, in case the monitor does not act
                held.append(b"x" * 2**26)
            hang()
        return {"x": 1}

    memory = psutil.virtual_memory()
    threshold = (memory.total - memory.available + 2 * 2**30) / memory.total
    settings = {"memory_usage_threshold": threshold, "memory_monitor_refresh_ms": 100}
    with quiet_ray(num_cpus=1, _system_config=settings):
        analysis = run_here(train, config={"is_greedy": tuner.grid_search([True, False])})
    assert statuses(analysis) == ["ERROR", "TERMINATED"]
    assert "out of memory" in analysis.trials[0].stop_detail
    assert results(analysis, "x") == [None, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"resources_per_trial": {"cpu": 6400}}, r"asks for 6400 CPU, but this machine has \d+ CPU"),
        ({"resources_per_trial": {"gpu": 64}}, r"64 GPU, but this machine has \d+ CPU, \d+ GPU"),
        ({"address": "ray://127.0.0.1:10001"}, "Ray Client"),
        ({"storage_path": "hdfs://cluster/runs"}, "storage_path.*hdfs://"),
    ],
)
def test_what_cannot_work_is_refused_before_ray_starts(run_here, tmp_path, monkeypatch, settings, message):
    monkeypatch.setattr(ray, "init", lambda *args, **kwargs: pytest.fail("Ray was started"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        run_here(lambda config: 1, **settings)
    assert list(Path().iterdir()) == []


PATCHES = [*internals.STARTUP_PATCHES, internals._KEEP_SIGTERM]


def _place(module, attribute):
    owner, _, name = attribute.rpartition(".")
    module = importlib.import_module(module)
    return getattr(module, owner) if owner else module, name


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch[1])
def test_a_private_name_is_replaced_only_while_ray_starts(patch, monkeypatch, caplog):
    place, original = _place(*patch[:2]), object()
    monkeypatch.setattr(*place, original)
    with internals.starting(embedded=True):
        assert getattr(*place) is patch[2]
    assert getattr(*place) is original
    assert caplog.text == ""


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch[1])
def test_a_name_to_replace_that_has_gone_gives_a_warning(patch, monkeypatch, caplog):
    place = _place(*patch[:2])
    monkeypatch.delattr(*place)
    with internals.starting(embedded=True):
        assert not hasattr(*place)
    assert patch[3] in caplog.text


@pytest.mark.parametrize(
    ("function", "name", "fallback"),
    [
        (internals._forget_token, "ray._raylet.AuthenticationTokenLoader", None),
        (internals.local_resources, "ray._private.resource_and_label_spec.ResourceAndLabelSpec", None),
        (internals.was_started_here, "ray._private.worker._global_node", False),
        (internals.dead_processes, "ray._private.worker._global_node", []),
        (internals.agents, "ray._private.worker._global_node", []),
        (internals.draining_nodes, "ray._private.state.state", set()),
        (internals.free_resources, "ray._private.state.available_resources_per_node", {}),
        (internals.pending_demands, "ray._private.worker.global_worker", []),
    ],
)
def test_a_name_to_read_that_has_gone_gives_one_warning(function, name, fallback, monkeypatch, caplog):
    monkeypatch.delattr(name)
    assert [function(), function()] == [fallback] * 2
    assert caplog.text.count("differs from the versions that tuner was tested with") == 1


@pytest.fixture(autouse=True)
def no_earlier_warnings():
    internals._warn_once.cache_clear()
