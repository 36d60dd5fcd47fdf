"""The connections between the driver and its workers, with no Ray."""

import os
import pickle
import random
import resource
import socket
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.execution.support import NoCapture, cut, until
from tuner.common.background import call_in_background
from tuner.errors import InputError
from tuner.execution.transport import handshake
from tuner.execution.transport.channel import Channel
from tuner.execution.transport.client import DriverClient
from tuner.execution.transport.file_service import FileClient, FileServer
from tuner.execution.transport.handshake import GREETING, DriverAddress, DriverGoneError, Purpose
from tuner.execution.transport.server import TransportServer, listen_on
from tuner.storage import remote_files
from tuner.storage.files import TrialFiles, checkpoint_key
from tuner.storage.remote_files import RemoteFiles


@given(
    st.lists(st.tuples(st.sampled_from(["send", "send", "carry", "carry", "break"]), st.booleans(), st.integers(1, 60)))
)
def test_messages_arrive_once_and_in_order_wherever_the_connection_breaks(steps):
    ends, wires, sent, received = [Channel(), Channel()], [b"", b""], [[], []], [[], []]
    for action, end, size in [*steps, ("carry", 0, 10**9), ("carry", 1, 10**9)]:
        if action == "send":
            sent[end].append(f"{len(sent[end])}" * size)
            wires[end] += ends[end].frame(sent[end][-1])
        elif action == "carry":
            received[end] += ends[not end].feed(wires[end][:size])
            wires[end] = wires[end][size:]
        else:
            wires = [each.reconnect() for each in ends]
    assert received == sent


def test_what_flows_one_way_is_acknowledged_and_forgotten():
    worker, driver = Channel(), Channel()
    for _ in range(1000):
        list(driver.feed(worker.frame(bytes(10_000))))
        assert list(worker.feed(driver.acknowledgement())) == []
        assert worker.unacknowledged_bytes < 100_000


class Driver:
    """Answers each text with the same in capitals, on a thread."""

    def __init__(self, root):
        self.heard = []
        self.server = TransportServer(listen_on("127.0.0.1"), self._on_message, lambda *them: self.files.serve(*them))
        self.files = FileServer(str(root), self.server.is_admitted)
        self.server.admit(7)
        self.address = DriverAddress("127.0.0.1", self.server.port, self.server.token, 7, is_local=True)

    def _on_message(self, worker, message):
        self.heard.append(message)
        self.server.send(worker, message.upper())

    @contextmanager
    def serving(self):
        ended = threading.Event()

        def run():
            while not ended.is_set():
                self.server.wait(0.02)

        loop = call_in_background(run, "driver")
        try:
            yield self
        finally:
            ended.set()
            loop.result()


@pytest.fixture
def idle_driver(tmp_path):
    driver = Driver(tmp_path / "exp")
    with closing(driver.server), closing(driver.files):
        yield driver


@pytest.fixture
def driver(idle_driver):
    with idle_driver.serving():
        yield idle_driver


def client_of(address):
    return DriverClient(address, address.keep_connecting(Purpose.CONTROL), NoCapture())


@contextmanager
def breaking_proxy(address, most_bytes):
    """Cuts each connection after a random number of bytes."""
    rng, cuts = random.Random(0), []

    def carry(source, target, allowance):
        with suppress(OSError):
            while data := source.recv(min(allowance, 65536)):
                target.sendall(data)
                if not (allowance := allowance - len(data)):
                    cuts.append(1)
                    break
        for each in (source, target):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                near, far = listening.accept()[0], socket.create_connection((address.host, address.port))
                for ends in ((near, far), (far, near)):
                    handshake.configure(ends[0])
                    threading.Thread(target=carry, args=(*ends, rng.randrange(1, most_bytes)), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listening:
        threading.Thread(target=accept, daemon=True).start()
        yield address._replace(port=listening.getsockname()[1]), cuts
        listening.shutdown(socket.SHUT_RDWR)


def test_a_connection_that_keeps_breaking_loses_and_doubles_nothing(driver):
    words = [f"result {number}" for number in range(500)]
    with breaking_proxy(driver.address, 1000) as (address, cuts):
        client, replies = client_of(address), []
        for word in words:
            client.send(word)
            replies.append(client.receive())
    assert driver.heard == words and replies == [word.upper() for word in words]
    assert len(cuts) > 30


def test_another_process_goes_on_where_one_has_handed_over_even_after_a_reconnect(driver):
    first = client_of(driver.address)
    second = DriverClient(driver.address, socket.socket(fileno=os.dup(first.descriptor)), NoCapture())
    descriptor = first.descriptor
    cut(first)
    first.send("a")
    assert (first.receive(), first.descriptor) == ("A", descriptor)
    second.take_over(pickle.loads(pickle.dumps(first.hand_over())))
    second.send("b")
    assert (second.receive(), driver.heard) == ("B", ["a", "b"])


def test_a_worker_that_does_not_read_holds_up_nobody(idle_driver):
    server, large = idle_driver.server, os.urandom(2**25)
    socket.setdefaulttimeout(300)  # as a script may have done
    try:
        with idle_driver.serving():
            deaf = client_of(idle_driver.address)
    finally:
        socket.setdefaulttimeout(None)
    server.send(7, large)
    server.send(7, "after")
    server.admit(8)
    with idle_driver.serving():
        other = client_of(idle_driver.address._replace(worker=8))
        other.send("a")
        assert other.receive() == "A"
        assert [deaf.receive(), deaf.receive()] == [large, "after"]


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("purpose", Purpose)
def test_nothing_is_unpickled_for_a_process_without_the_token(driver, tmp_path, purpose):
    with socket.create_connection(driver.address[:2]) as stranger:
        stranger.sendall(GREETING.pack(purpose, 7, bytes(16)))
        challenge = handshake.receive_exactly(stranger, 48)
        stranger.sendall(challenge[16:] + Channel().frame(Touches(tmp_path / "unpickled")))  # the driver's own proof
        with suppress(ConnectionResetError):
            assert stranger.recv(1) == b""
    assert driver.address.token not in challenge and not (tmp_path / "unpickled").exists()


def test_a_worker_does_not_trust_another_process_on_the_drivers_port(driver):
    with pytest.raises(DriverGoneError, match="not this run's driver"):
        client_of(driver.address._replace(token=bytes(32)))


def test_a_worker_that_is_dismissed_or_whose_driver_has_gone_gives_up(idle_driver):
    idle_driver.server.admit(8)
    with idle_driver.serving():
        dismissed, orphaned = client_of(idle_driver.address), client_of(idle_driver.address._replace(worker=8))
        idle_driver.server.call_soon(lambda: idle_driver.server.dismiss(7))
        assert dismissed.receive() is None
    idle_driver.server.close()
    assert orphaned.receive() is None


def test_a_connection_that_never_proves_itself_is_dropped(driver, monkeypatch):
    monkeypatch.setattr(handshake, "HANDSHAKE_LIMIT_S", 0.05)
    with socket.create_connection(driver.address[:2], timeout=60) as silent:
        assert silent.recv(1) == b""


def test_running_out_of_descriptors_only_delays_a_connection(idle_driver):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with socket.create_connection(idle_driver.address[:2], timeout=60) as waiting:
        waiting.sendall(GREETING.pack(Purpose.CONTROL, 7, bytes(16)))
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            idle_driver.server.wait(60)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        with idle_driver.serving():
            assert len(handshake.receive_exactly(waiting, 48)) == 48


def test_a_port_that_cannot_be_used_is_named(driver, monkeypatch):
    for port in (str(driver.server.port), "eighty"):
        monkeypatch.setenv("TUNER_PORT", port)
        with pytest.raises(InputError, match=f"port {port}.*TUNER_PORT"):
            listen_on("127.0.0.1")


def files_for(address, tmp_path, node="node"):
    return RemoteFiles(str(tmp_path / node), TrialFiles(str(tmp_path / "exp")), FileClient(address))


def test_checkpoints_cross_a_connection_that_keeps_breaking(driver, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(remote_files, "CHUNK_BYTES", 2000)
    contents = {"weights": os.urandom(50_000), "empty": b"", "small": b"x"}
    with breaking_proxy(driver.address, 10_000) as (address, cuts):
        files = files_for(address, tmp_path)
        for key in (checkpoint_key(0, 1, step) for step in range(10)):
            files.put(key, lambda folder: [Path(folder, name).write_bytes(data) for name, data in contents.items()])
            assert files.damage(key) is None
            assert {path.name: path.read_bytes() for path in Path(files.get(key).path).iterdir()} == contents
    assert len(cuts) > 30 and "set aside" not in caplog.text


@pytest.mark.parametrize("key", ["journal.jsonl", "trials/../journal.jsonl", "/etc/passwd", "trials_2/x"])
def test_a_worker_reaches_only_the_trials_files(driver, key):
    with pytest.raises(PermissionError, match="is not in trials"):
        FileClient(driver.address)([("read", key, 0)])


def test_a_dismissed_worker_writes_nothing_more(driver, tmp_path):
    call = FileClient(driver.address)
    call([("folder", "trials/before")])
    driver.server.call_soon(lambda: driver.server.dismiss(7))
    until(lambda: not driver.server.is_admitted(7))
    with pytest.raises(DriverGoneError):
        call([("folder", "trials/after")])
    assert os.listdir(tmp_path / "exp" / "trials") == ["before"]


def test_a_trials_own_files_follow_it_from_node_to_node(driver, tmp_path):
    first, second = (files_for(driver.address, tmp_path, node) for node in "ab")
    real = TrialFiles(str(tmp_path / "exp"))
    real.append_log(0, "output.log", "printed")
    first.begin_attempt(0, 1)
    assert not first.has_unstored(0)
    own = Path(first.trial_dir(0))
    (own / "old").mkdir(parents=True)
    for name in ("log.csv", "old/model", "run.sh", "output.log"):
        (own / name).write_text("1")
    (own / "run.sh").chmod(0o755)
    assert first.has_unstored(0)
    first.end_attempt(0)

    second.begin_attempt(0, 2)
    own, stored = Path(second.trial_dir(0)), Path(real.trial_dir(0))
    assert os.access(own / "run.sh", os.X_OK)
    untouched = (stored / "run.sh").stat().st_ino
    with (own / "log.csv").open("a") as log:
        log.write("2")
    (own / "old" / "model").unlink()
    (own / "old").rmdir()
    second.end_attempt(0)
    found = {path.name: path.read_text() for path in stored.iterdir()}
    assert found == {"log.csv": "12", "run.sh": "1", "output.log": "printed", "own_output.log": "1"}
    assert (stored / "run.sh").stat().st_ino == untouched and not own.exists()


def test_a_trials_own_output_log_keeps_what_each_attempt_appended(driver, tmp_path):
    for attempt in (1, 2):
        files = files_for(driver.address, tmp_path, f"node{attempt}")
        files.begin_attempt(0, attempt)
        os.makedirs(files.trial_dir(0), exist_ok=True)
        with open(files.log_path(0, "output.log"), "a") as log:
            log.write(str(attempt))
        files.end_attempt(0)
    assert (tmp_path / "exp/trials/t00000/own_output.log").read_text() == "12"


def test_an_upload_that_is_cut_off_leaves_the_earlier_file_whole(driver, tmp_path, monkeypatch):
    monkeypatch.setattr(remote_files, "CHUNK_BYTES", 10)
    files, call = files_for(driver.address, tmp_path), FileClient(driver.address)
    model = Path(files.trial_dir(0), "model")
    model.parent.mkdir(parents=True)
    model.write_text("earlier")
    files.end_attempt(0)

    def cut_off(operations):
        if any(operation[0] == "write" and operation[2] for operation in operations):
            raise KeyboardInterrupt
        return call(operations)

    files = RemoteFiles(files.root, TrialFiles(str(tmp_path / "exp")), cut_off)
    files.begin_attempt(0, 2)
    model.write_text("a later and longer one")
    with pytest.raises(KeyboardInterrupt):
        files.end_attempt(0)
    files.begin_attempt(0, 3)
    assert {path.name: path.read_text() for path in model.parent.iterdir()} == {"model": "earlier"}
