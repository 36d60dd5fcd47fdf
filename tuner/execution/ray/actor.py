"""The Ray actor of one worker. It leaves the trials to a fork server, or else runs them itself."""

from __future__ import annotations

import atexit
import os
import pickle
import socket
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

import ray

from tuner.errors import TunerError
from tuner.execution.config import ExecutorConfig
from tuner.execution.processes import (
    MARKER_VARIABLE,
    capture_path,
    guard_actor,
    kill_descendants,
    restore_sigterm,
    scratch_folder,
)
from tuner.execution.ray.payload import PayloadFile
from tuner.execution.script.code_shipping import Sources
from tuner.execution.transport.client import DriverClient
from tuner.execution.transport.file_service import FileClient
from tuner.execution.transport.handshake import PORT_VARIABLE, DriverAddress, Purpose
from tuner.execution.transport.messages import Hello, Ready, Welcome
from tuner.execution.transport.output_capture import OutputCapture, create_capture_file
from tuner.execution.worker.fork_server import Inheritance
from tuner.execution.worker.jobs import JobRunner, WorkerConfig
from tuner.execution.worker.payload import TRAINABLE, Payload
from tuner.execution.worker.script_exit import finish_as_a_script_would
from tuner.storage.lock import is_held_as
from tuner.storage.remote_files import RemoteFiles

_FORK_SERVER = "import sys; sys.path[:] = sys.argv[1:]; from tuner.execution.worker.fork_server import main; main()"
_FIRST_CONNECTION_S = 15.0


class ActorConfig(NamedTuple):
    """What every actor of a run is told. It is put in the object store once, so it holds none of the user's secrets."""

    executor_config: ExecutorConfig
    payload: Payload
    payload_file: PayloadFile
    sources: Sources
    driver_node: str
    host: str
    port: int
    token: bytes
    lock_text: str | None  # a node that reads the same in the lock file shares the driver's filesystem


class TrialActor:
    _code: int | None = None

    def serve(
        self, config: ActorConfig, worker: int, marker: str, variables: dict[str, str], forks: bool
    ) -> int | None:
        """Lasts the worker's life. Gives the fork server's exit code, if that or a trial in it has crashed."""
        os.environ.update({**variables, MARKER_VARIABLE: marker})
        restore_sigterm()
        capture = OutputCapture(create_capture_file(capture_path(marker)))
        guard_actor(marker, capture.descriptor)
        os.mkdir(scratch_folder(marker), 0o700)
        node, files = ray.get_runtime_context().get_node_id(), config.executor_config.files
        is_local = node == config.driver_node
        address = DriverAddress(config.host, config.port, config.token, worker, is_local)
        payload = config.payload._replace(descriptor=config.payload_file.open(marker))
        worker_config = WorkerConfig(config.executor_config, payload, config.sources, marker, is_local)
        if files.is_a_folder and not is_local and not is_held_as(files.root, config.lock_text):
            worker_config = worker_config.with_files(
                RemoteFiles(worker_config.remote_folder, files, FileClient(address))
            )
        link = DriverClient(address, _first_connection(address), capture)
        link.send(Hello(node, capture_path(marker) if is_local else None, capture.descriptor))
        if isinstance(welcome := link.receive(), Welcome):
            _adopt_environment(welcome)
            if forks and sys.platform == "linux":
                self._code = _serve_by_forks(worker_config, address, link) or None
            else:
                _serve_here(worker_config, link)
        if self._code is None:
            kill_descendants(marker, capture.descriptor)
        else:  # the driver reads the last output, and then clears up
            capture.detach()
        return self._code

    def outcome(self) -> int | None:
        """Runs after `serve`, for a driver whose call to that has been cut off."""
        return self._code


def _first_connection(address: DriverAddress) -> socket.socket:
    try:
        return address.keep_connecting(Purpose.CONTROL, float("inf") if address.is_local else _FIRST_CONNECTION_S)
    except OSError as error:
        raise TunerError(
            f"A worker on {ray.util.get_node_ip_address()} cannot reach the driver at {address.host}, port "
            f"{address.port} ({error}). Let the nodes reach that port, or name one that they can in {PORT_VARIABLE}."
        ) from None


def _adopt_environment(welcome: Welcome) -> None:
    """Ray's workers have the environment as it was when Ray started."""
    changed = welcome.changed.difference(ray.get_runtime_context().runtime_env.get("env_vars", ()))
    for name, value in welcome.environment.items():
        if name in changed or name not in os.environ:
            os.environ[name] = value


def _serve_here(config: WorkerConfig, link: DriverClient) -> None:
    runner = JobRunner(config, link, config.payload.find)
    runner.listen()
    config.set_up_process()
    with suppress(Exception):  # now, so that slow imports do not count as a trial's time; a trial meets it again
        config.payload.load(TRAINABLE)
    link.send(Ready())
    last = runner.serve(link.receive())
    atexit.unregister(ray.shutdown)
    # The exit handlers may take a while, so the driver hears first, unless they could change files that must be sent.
    if finishes_first := bool(last) and runner.has_unstored:
        finish_as_a_script_would()
    if last:
        link.send(runner.store_files(last)._replace(is_reusable=False), ends_trial=True)
        link.receive()
    if not finishes_first:
        finish_as_a_script_would()


def _serve_by_forks(config: WorkerConfig, address: DriverAddress, link: DriverClient) -> int:
    inheritance = Inheritance(config, address, link.hand_over(), link.descriptor, link.capture.descriptor)
    command = [sys.executable, "-c", _FORK_SERVER, *sys.path]
    return subprocess.run(command, input=pickle.dumps(inheritance), pass_fds=inheritance.descriptors).returncode
