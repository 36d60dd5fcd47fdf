"""A MinIO on 127.0.0.1, and a proxy in front of it that counts requests and makes trouble. Tests use them too."""

from __future__ import annotations

import http.client
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

BUCKET = "runs"
KEY_ID, SECRET = "testkeyid7731", "test-secret-4f9a1c"


def environment(port: int) -> dict[str, str]:
    """Static credentials, so that no client looks for others."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_CONFIG_FILE": "/nonexistent",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def minio(folder: Path) -> Iterator[int]:
    """Gives its port. It has one bucket."""
    program = shutil.which("minio", path=f"{sys.prefix}/minio/bin{os.pathsep}{os.environ['PATH']}")
    if program is None:
        raise RuntimeError("MinIO is missing. Run `make install`, or put `minio` on PATH.")
    (folder / "data" / BUCKET).mkdir(parents=True)
    port = free_port()
    settings = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "on"}
    settings.update(MINIO_ROOT_USER=KEY_ID, MINIO_ROOT_PASSWORD=SECRET, HOME=str(folder), PATH=os.environ["PATH"])
    with (folder / "minio.log").open("wb") as log:
        command = [program, "server", str(folder / "data"), "--address", f"127.0.0.1:{port}"]
        server = subprocess.Popen(command, env=settings, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 60
        while not _is_ready(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"MinIO did not start:\n{(folder / 'minio.log').read_text()}")
            time.sleep(0.05)
        yield port
    finally:
        server.kill()
        server.wait()


def _is_ready(port: int) -> bool:
    with suppress(OSError):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False


class Request(NamedTuple):
    method: str
    path: str
    size: int


class Proxy(ThreadingHTTPServer):
    """`rule` may wait, and gives what to do with a request.

    That is None to pass it on, "drop" to hang up, "lose" to pass it on and then hang up, "approve" to turn a failed
    condition into a success, or a status to answer with.
    """

    request_queue_size = 256

    def __init__(self, upstream: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.port = upstream, self.server_address[1]
        self.requests: list[Request] = []
        self.rule: Callable[[Request], str | int | None] = lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.socket.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Proxy
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    _upstream: http.client.HTTPConnection | None = None

    def _serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request := Request(self.command, self.path, len(body)))
        action = self.server.rule(request)
        status, headers, data = action, [("Content-Length", "0")], b""
        if action != "drop" and not isinstance(action, int):
            status, headers, data = self._pass_on(body)
        if action in ("drop", "lose"):
            self.close_connection = True
            return
        if action == "approve" and status == 412:
            status, headers, data = 200, [("Content-Length", "0"), ("ETag", '"approved"')], b""
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def _pass_on(self, body: bytes) -> tuple[int, list[tuple[str, str]], bytes]:
        self._upstream = self._upstream or http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        self._upstream.request(self.command, self.path, body, dict(self.headers))
        response = self._upstream.getresponse()
        data = response.read()
        if response.status >= 400:  # MinIO may hang up after an error
            self._upstream.close()
        headers = [(name, value) for name, value in response.getheaders() if name.lower() != "transfer-encoding"]
        length = [] if response.getheader("Content-Length") else [("Content-Length", str(len(data)))]
        return response.status, headers + length, data

    def log_message(self, format: str, *args: Any) -> None:
        pass
