"""The dashboard: the page, and its content as it is now. It only reads."""

from __future__ import annotations

import re
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tuner.analysis.results import Results
from tuner.dashboard.content import content_of
from tuner.dashboard.html import as_json, page_html
from tuner.errors import InputError, TunerError
from tuner.storage.locations import store_at

DEFAULT_PORT = 8070
# Any port, since a tunnel may change it. Another name means that some site has pointed its own at this machine.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_REST_FACTOR = 4  # the trials need the processor more than the page does


class Dashboard(ThreadingHTTPServer):
    def __init__(self, directory: str, port: int | None = None) -> None:
        self._folder = Results.load(directory).location
        self._lock = threading.Lock()
        self._version, self._content, self._rests_until = "", b"", 0.0
        for candidate in (DEFAULT_PORT, 0) if port is None else (port,):
            try:
                super().__init__(("127.0.0.1", candidate), _Handler)
                return
            except OSError as error:
                problem = error.strerror
        raise InputError(f"Cannot listen on port {candidate}: {problem}. Give another with --port, or 0 for any.")

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/"

    def current(self) -> tuple[str, bytes]:
        """The content, and a tag that changes with it."""
        with self._lock:
            began = time.monotonic()
            version = f'"{store_at(self._folder).revision()}"'
            if version != self._version and began >= self._rests_until:
                is_first, cpu_before = not self._version, time.process_time()
                self._version, self._content = version, as_json(content_of(Results.load(self._folder))).encode()
                spent = 0 if is_first else time.process_time() - cpu_before  # the first pays for imports too
                self._rests_until = time.monotonic() + _REST_FACTOR * spent
            return self._version, self._content


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard
    timeout = 30

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if not _OWN_HOST.fullmatch(",".join(self.headers.get_all("Host", []))):
            self._send(HTTPStatus.FORBIDDEN, b"The dashboard answers only as localhost or 127.0.0.1.")
        elif path == "/":
            self._send(HTTPStatus.OK, page_html(None).encode(), "text/html")
        elif path == "/content.json":
            self._send_content()
        else:
            self._send(HTTPStatus.NOT_FOUND, b"There is no such page.")

    do_HEAD = do_GET

    def _send_content(self) -> None:
        try:
            version, content = self.server.current()
        except (TunerError, OSError) as error:
            self._send(HTTPStatus.SERVICE_UNAVAILABLE, str(error).encode(errors="replace"))
            return
        is_known = self.headers.get("If-None-Match") == version
        status = HTTPStatus.NOT_MODIFIED if is_known else HTTPStatus.OK
        self._send(status, b"" if is_known else content, "application/json", ETag=version)

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain", **more: str) -> None:
        headers = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body)), **more}
        headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"})
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
