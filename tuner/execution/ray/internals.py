"""Every use of Ray's private names. Where one has gone, tuner warns and does without it."""

from __future__ import annotations

import functools
import importlib
import os
import re
import secrets
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import psutil
import ray

from tuner.errors import warn
from tuner.execution.processes import SHUTDOWN_SIGNALS, short_temp_folder

T = TypeVar("T")
_SOCKET_PATH_LENGTH = 70  # of /ray/session_<time>_<pid>/sockets/plasma_store


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


# (module, attribute, its replacement while Ray starts, what happens without that)
STARTUP_PATCHES: tuple[tuple[str, str, Any, str], ...] = (
    ("ray._private.ray_constants", "ENABLE_RAY_CLUSTER", False, "Ray may listen on the outward address"),
    ("ray._private.node", "Node.start_api_server", _nothing, "Ray may contact cloud metadata addresses"),
    ("ray._private.node", "Node.start_monitor", _nothing, "Ray will be slower to stop"),
    ("ray._private.node", "Node.start_log_monitor", _nothing, "Ray will be slower to start"),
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
def starting(embedded: bool) -> Iterator[None]:
    """Wraps tuner's own `ray.init`."""
    with ExitStack() as undo:
        for patch in (_KEEP_SIGTERM, *(STARTUP_PATCHES if embedded else ())):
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
    before = {name: os.environ.get(name) for name in wanted}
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


def local_resources() -> dict[str, float] | None:
    """What an embedded Ray would have, without starting one."""

    def read() -> dict[str, float]:
        spec = importlib.import_module("ray._private.resource_and_label_spec").ResourceAndLabelSpec()
        return spec.resolve(is_head=True, node_ip_address="127.0.0.1").to_resource_dict()

    return _guarded(read, "resources are checked only once it has started")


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
