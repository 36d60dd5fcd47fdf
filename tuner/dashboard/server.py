"""The dashboard's HTTP server, on loopback. Only a request with the token is given what trials printed."""

from __future__ import annotations

import hmac
import re
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs

from tuner.dashboard.html import page_html
from tuner.dashboard.routes import Query, Routes
from tuner.errors import InputError, TunerError

DEFAULT_PORT = 8070
# Any port, since a tunnel may change it. Another name means that some site has pointed its own at this machine.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_PATHS = {f"/{name}.json": name for name in Routes.NAMES}


class Dashboard(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, directory: str, port: int | None = None) -> None:
        self.routes, self.token = Routes(directory), secrets.token_hex(24)
        for candidate in (DEFAULT_PORT, 0) if port is None else (port,):
            try:
                super().__init__(("127.0.0.1", candidate), _Handler)
                return
            except OSError as error:
                problem = error.strerror
        raise InputError(f"Cannot listen on port {candidate}: {problem}. Give another with --port, or 0 for any.")

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/?token={self.token}"


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard
    timeout = 30

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        try:
            if not _OWN_HOST.fullmatch(",".join(self.headers.get_all("Host", []))):
                self._send(HTTPStatus.FORBIDDEN, b"The dashboard answers only as localhost or 127.0.0.1.")
            elif path == "/":
                has_token = self._is_token(parse_qs(query).get("token", [""])[0])
                page = page_html({"kind": "live", "is_folder": self.server.routes.is_folder, "has_token": has_token})
                self._send(HTTPStatus.OK, page.encode(), "text/html")
            elif path == "/content.json":
                self._send_content(parse_qs(query))
            elif path in _PATHS:
                route = getattr(self.server.routes, _PATHS[path])
                # A header and not a cookie, which a browser would send to every port of the machine.
                has_token = self._is_token(self.headers.get("Authorization", "").removeprefix("token "))
                self._send(HTTPStatus.OK, route(parse_qs(query), has_token), "application/json")
            else:
                self._send(HTTPStatus.NOT_FOUND, b"There is no such page.")
        except (TunerError, OSError) as error:
            self._send(HTTPStatus.SERVICE_UNAVAILABLE, str(error).encode(errors="replace"))

    do_HEAD = do_GET

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self.server.token.encode())

    def _send_content(self, query: Query) -> None:
        version, content = self.server.routes.content(query)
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
