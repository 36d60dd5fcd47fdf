"""Every use of Ray's private names. Where one has gone, tuner warns and does without it."""

from __future__ import annotations

import functools
import importlib
import json
import os
import re
import secrets
import shlex
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import psutil
import ray

from tuner.errors import warn
from tuner.execution.machine_limits import usable_cpus, usable_memory
from tuner.execution.processes import SHUTDOWN_SIGNALS, short_temp_folder

T = TypeVar("T")
_SOCKET_PATH_LENGTH = 70  # of /ray/session_<time>_<pid>/sockets/plasma_store
_JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # set for the entry point of `ray job submit`
_MIN_OBJECT_STORE_BYTES = 80 * 2**20  # Ray refuses less than 75 MiB


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


_WITHOUT_UV = (
    "ray._private.ray_constants",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV",
    False,
    "under `uv run` Ray may upload the working directory",
)
# (module, attribute, its replacement while Ray starts, what happens without that)
STARTUP_PATCHES: tuple[tuple[str, str, Any, str], ...] = (
    ("ray._private.ray_constants", "ENABLE_RAY_CLUSTER", False, "Ray may listen on the outward address"),
    ("ray._private.node", "Node.start_api_server", _nothing, "Ray may contact cloud metadata addresses"),
    ("ray._private.node", "Node.start_monitor", _nothing, "Ray will be slower to stop"),
    ("ray._private.node", "Node.start_log_monitor", _nothing, "Ray will be slower to start"),
    ("ray._private.worker", "listen_error_messages", _nothing, "Ray may report a worker that tuner ends as a crash"),
    _WITHOUT_UV,
)
_KEEP_SIGTERM = ("ray._private.utils", "set_sigterm_handler", _nothing, "a SIGTERM at start-up is abrupt")


@functools.cache
def _warn_once(message: str) -> None:
    """Some names are read twice a second."""
    warn(message)


def _guarded(read: Callable[[], T], consequence: str) -> T | None:
    try:
        return read()
    except (ImportError, AttributeError, TypeError) as error:
        _warn_once(
            f"Ray {ray.__version__} differs from the versions that tuner was tested with ({error}), so {consequence}."
        )
        return None


def _patch(undo: ExitStack, module: str, attribute: str, replacement: Any, consequence: str) -> None:
    def apply() -> None:
        owner = importlib.import_module(module)
        *outer, name = attribute.split(".")
        for step in outer:
            owner = getattr(owner, step)
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, replacement)

    _guarded(apply, consequence)


@contextmanager
def starting(embedded: bool, uses_uv: bool = True) -> Iterator[None]:
    """Wraps tuner's own `ray.init`. The embedded Ray's workers never need uv: they run this process's Python."""
    patches: list[tuple[str, str, Any, str]] = [_KEEP_SIGTERM]
    if embedded:
        patches += STARTUP_PATCHES
    elif not uses_uv:
        patches.append(_WITHOUT_UV)
    with ExitStack() as undo:
        for patch in patches:
            _patch(undo, *patch)
        if embedded:
            # Ray's processes inherit this. If a machine's shutdown ended them first, Ray would hang or end the driver.
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, []))
            signal.pthread_sigmask(signal.SIG_BLOCK, SHUTDOWN_SIGNALS)
        yield


def shut_down_embedded() -> None:
    """Its processes do not hear SIGTERM, and Ray would wait a second for each before it kills them."""
    for info in _guarded(_own_processes, "it will be slower to stop") or []:
        info.process.terminate = info.process.kill
    ray.shutdown()


def _own_processes() -> list[Any]:
    node = ray._private.worker._global_node
    return [info for infos in node.all_processes.values() for info in infos] if node else []


@contextmanager
def private_environment() -> Iterator[None]:
    """For the life of an embedded Ray: loopback only, and a token that is never written to a file."""
    wanted = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_TMPDIR": short_temp_folder(_SOCKET_PATH_LENGTH, os.environ.get("RAY_TMPDIR")),
    }
    # A job's runtime environment names packages that only its cluster has, and keeps Ray from assigning GPUs.
    unwanted = [_JOB_VARIABLE, "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"] if _JOB_VARIABLE in os.environ else []
    before = {name: os.environ.get(name) for name in wanted} | {name: os.environ.pop(name, None) for name in unwanted}
    os.environ.update(wanted)
    _forget_token()
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        _forget_token()


def _forget_token() -> None:
    _guarded(
        lambda: ray._raylet.AuthenticationTokenLoader.instance().reset_cache(),
        "a second Ray in this process may refuse its token",
    )


def size_options() -> dict[str, Any]:
    """The keywords for `ray.init` that keep an embedded Ray within what this process may use."""
    options = {} if os.environ.get("RAY_USE_MULTIPROCESSING_CPU_COUNT") else {"num_cpus": usable_cpus()}
    limit = usable_memory()
    found = _resolved(options) if limit < psutil.virtual_memory().total else None
    if found and (share := limit / (found["memory"] + found["object_store_memory"])) < 1:
        store = max(int(found["object_store_memory"] * share), _MIN_OBJECT_STORE_BYTES)
        options.update(object_store_memory=store, _memory=max(limit - store, 0))
    return options


def local_resources() -> dict[str, float] | None:
    """What an embedded Ray would have, without starting one."""
    return _resolved(size_options())


def _resolved(options: dict[str, Any]) -> dict[str, float] | None:
    def read() -> dict[str, float]:
        make = importlib.import_module("ray._private.resource_and_label_spec").ResourceAndLabelSpec
        spec = make(**{name.lstrip("_"): value for name, value in options.items()})
        return spec.resolve(is_head=True, node_ip_address="127.0.0.1").to_resource_dict()

    return _guarded(read, "resources are checked only once it has started")


class Raylet(NamedTuple):
    address: str  # of its cluster
    temp_dir: str
    python: str  # of its workers


def raylet_of(command: list[str]) -> Raylet | None:
    """From the command line of its process."""
    flags = dict(word.partition("=")[::2] for word in command)
    with suppress(KeyError, IndexError, ValueError):
        return Raylet(flags["--gcs-address"], flags["--temp_dir"], shlex.split(flags["--python_worker_command"])[0])
    return None


def recorded_address(temp_dir: str) -> str | None:
    """The one that `ray start` wrote down last."""
    with suppress(OSError):
        return _guarded(lambda: ray._private.utils.read_ray_address(temp_dir), "a running cluster goes unnoticed")
    return None


def uv_command() -> list[str] | None:
    """The `uv run` that this process runs under, up to its program, if Ray would repeat it for its workers."""

    def read() -> list[str] | None:
        hook = importlib.import_module("ray._private.runtime_env.uv_runtime_env_hook")
        if not ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV or not (words := hook._get_uv_run_cmdline()):
            return None
        _, program = hook._parse_args(hook._create_uv_run_parser(), words[2:])
        return words[: len(words) - len(program)]

    return _guarded(read, "under `uv run` it may fail to upload the project")


def is_in_job() -> bool:
    """Whether `ray job submit` started this process."""
    return bool(_job_config())


def job_runtime_env() -> dict[str, Any]:
    return _job_config().get("runtime_env") or {}


def job_request() -> tuple[str, float]:
    """The job's entry point and the CPUs that were reserved for it, as far as the connected Ray knows them."""

    def read() -> dict[str, Any]:
        key = f"_ray_internal_job_info_{(_job_config().get('metadata') or {}).get('job_submission_id')}"
        return json.loads(ray.experimental.internal_kv._internal_kv_get(key, namespace=b"job") or "{}")

    job = (ray.is_initialized() and _guarded(read, "a job's own OMP_NUM_THREADS=1 may be overridden")) or {}
    return job.get("entrypoint", ""), job.get("entrypoint_num_cpus") or 0


def _job_config() -> dict[str, Any]:
    """While an embedded Ray runs, the variable is only in the environment that the process began with."""
    return json.loads(os.environ.get(_JOB_VARIABLE) or psutil.Process().environ().get(_JOB_VARIABLE) or "{}")


def is_in_worker() -> bool:
    """Whether this process is a Ray task or actor."""
    return bool(_guarded(lambda: ray._private.worker.global_worker.mode == ray.WORKER_MODE, "it is taken for a driver"))


def was_started_here() -> bool:
    """Whether this process started the Ray that it is connected to, which then cannot grow."""
    return bool(_guarded(lambda: ray._private.worker._global_node.is_head(), "it is taken for a cluster"))


def dead_processes() -> list[str]:
    """Of a Ray that this process started."""

    def read() -> list[str]:
        names = [name for name, _ in ray._private.worker._global_node.dead_processes()]
        return [name for name in names if name in ("raylet", "gcs_server")]

    return _guarded(read, "its death would go unnoticed") or []


def agents() -> list[psutil.Process]:
    """Of a Ray that this process started. If the raylet is killed, they spend a minute trying to report it."""

    def read() -> list[psutil.Process]:
        found = []
        for info in ray._private.worker._global_node.all_processes.get("raylet", ()):
            for child in psutil.Process(info.process.pid).children():
                with suppress(psutil.Error):
                    if any(re.search(r"(^ray::\w+Agent|/agent(/main)?\.py)\s*$", word) for word in child.cmdline()[:3]):
                        found.append(child)
        return found

    return _guarded(read, "its agents may linger after a crash") or []


def pending_demands() -> list[dict[str, float]]:
    """The resources that queued tasks and actors are waiting for."""

    def read() -> list[dict[str, float]]:
        usage = ray._private.worker.global_worker.gcs_client.get_all_resource_usage(timeout=2)
        return [dict(demand.shape) for demand in usage.resource_usage_data.resource_load_by_shape.resource_demands]

    try:
        return _guarded(read, "stalled trials are not reported") or []
    except ray.exceptions.RayError:
        return []


def draining_nodes() -> set[str]:
    """Those that are about to go, such as a spot machine that has had its notice."""
    return set(
        _guarded(lambda: ray._private.state.state.get_draining_nodes(), "it goes on using nodes that drain") or ()
    )


def free_resources() -> dict[str, dict[str, float]]:
    """What nothing has reserved, by node."""
    consequence = "a trial that has run out of memory may wait for CPUs that other work holds"
    return _guarded(lambda: ray._private.state.available_resources_per_node(), consequence) or {}
