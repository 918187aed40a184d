"""The small HTTP server behind the dashboard and the calibration page.

It listens on loopback. On any other address every request needs a token. Another site cannot drive it through
the user's browser: `Host` must name this machine (against DNS rebinding) and `Origin` must be its own.
"""

import fcntl
import ipaddress
import json
import logging
import re
import secrets
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

from depthrig.core.errors import DepthrigError
from depthrig.formats import html

LOOPBACK = "127.0.0.1"
MAX_BODY_BYTES = 4096
_SIOCGIFADDR = 0x8915

View = Callable[[], dict[str, Any] | bytes | None]
"""Answers a GET: a dict is sent as JSON, bytes as a JPEG, and None means that there is no picture yet."""
Action = Callable[[dict[str, Any]], dict[str, Any] | None]
"""Answers a POST of a JSON object. A `DepthrigError` reaches the page as its message."""

log = logging.getLogger(__name__)


def live_page(title: str, name: str) -> str:
    """The document made of web/NAME.html (the body) and web/NAME.js, which can call client.js."""
    script = html.asset("depthrig.web", "client.js") + html.asset("depthrig.web", f"{name}.js")
    return html.page(title, html.asset("depthrig.web", f"{name}.html"), script=script)


class PageServer(socketserver.ThreadingTCPServer):
    """Serves `page` at `/` while the `with` block runs. Views and actions run on the server's threads.

    Port 0 takes a free one. A `host` other than the default turns the token on; one is made if none is given.
    """

    allow_reuse_address = True
    daemon_threads = True

    def __init__(
        self,
        page: str,
        views: Mapping[str, View],
        actions: Mapping[str, Action],
        port: int,
        host: str = LOOPBACK,
        token: str = "",
    ) -> None:
        if token and not re.fullmatch(r"[\w-]{12,}", token, re.ASCII):
            raise DepthrigError(
                "the page's token needs at least 12 letters, digits, '-' or '_', and nothing else"
            )
        self.page, self.views, self.actions = page.encode(), views, actions
        self.token = token or ("" if host == LOOPBACK else secrets.token_urlsafe(12))
        self.closed = False
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError) as error:
            raise DepthrigError(
                f"cannot serve the page on {host}:{port} ({error}); choose another"
            ) from error

    @property
    def urls(self) -> list[str]:
        """Where to open the page: one address, or one for each network when listening on all."""
        host, port = self.socket.getsockname()
        query = f"?token={self.token}" if self.token else ""
        return [f"http://{name}:{port}/{query}" for name in (_addresses() if host == "0.0.0.0" else [host])]

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.2,), name="page", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closed = True
        self.shutdown()
        self.server_close()


class _Refused(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self._answer(self._get)

    def do_POST(self) -> None:
        self._answer(self._post)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged: there are several a second, and one holds the token."""

    def _answer(self, route: Callable[[str], Any]) -> None:
        status, self._cookie = HTTPStatus.OK, ""
        try:
            self._admit()
            kind, body = self._encode(route(urlsplit(self.path).path))
        except Exception as error:
            if isinstance(error, _Refused):
                status = error.status
            elif isinstance(error, DepthrigError):
                status = HTTPStatus.BAD_REQUEST
            else:
                status = HTTPStatus.INTERNAL_SERVER_ERROR
                log.exception("the page's request failed")
            kind, body = self._encode({"error": str(error)})
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        if self._cookie:
            self.send_header("Set-Cookie", f"{self._cookie}; HttpOnly; SameSite=Strict; Path=/")
        if status != HTTPStatus.OK:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def _encode(self, result: Any) -> tuple[str, bytes]:
        if result is self.server.page:
            return "text/html; charset=utf-8", result
        if isinstance(result, dict):
            return "application/json", json.dumps(result, allow_nan=False).encode()
        return "image/jpeg", result or b""

    def _admit(self) -> None:
        if self.server.closed:
            raise _Refused(HTTPStatus.SERVICE_UNAVAILABLE, "the page has closed")
        host = self.headers.get("Host", "")
        if not _names_this_machine(host, any_address=bool(self.server.token)):
            raise _Refused(HTTPStatus.FORBIDDEN, "open the page by this machine's address")
        if self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise _Refused(HTTPStatus.FORBIDDEN, "requests from other sites are refused")
        if self.server.token:
            name = f"depthrig{self.server.socket.getsockname()[1]}"
            offered = parse_qs(urlsplit(self.path).query).get("token", [])
            offered += re.findall(rf"\b{name}=([^;]*)", self.headers.get("Cookie", ""))
            if not any(
                secrets.compare_digest(token.encode(), self.server.token.encode()) for token in offered
            ):
                raise _Refused(
                    HTTPStatus.FORBIDDEN, "open the address with the token, as printed at the start"
                )
            self._cookie = f"{name}={self.server.token}"

    def _get(self, path: str) -> Any:
        if path == "/":
            return self.server.page
        if path not in self.server.views:
            raise _Refused(HTTPStatus.NOT_FOUND, "no such page")
        return self.server.views[path]()

    def _post(self, path: str) -> dict[str, Any]:
        if path not in self.server.actions:
            raise _Refused(HTTPStatus.NOT_FOUND, "no such action")
        if self.headers.get_content_type() != "application/json":
            raise _Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send application/json")
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            raise _Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"send at most {MAX_BODY_BYTES} bytes")
        body = None
        with suppress(ValueError, RecursionError):
            body = json.loads(self.rfile.read(int(length)) or "{}")
        if not isinstance(body, dict):
            raise _Refused(HTTPStatus.BAD_REQUEST, "send a JSON object")
        return self.server.actions[path](body) or {}


def _names_this_machine(host_header: str, any_address: bool) -> bool:
    """Whether the header is a name that no other site can point at us."""
    name = re.sub(r":\d+$", "", host_header).strip("[]").lower()
    try:
        return ipaddress.ip_address(name).is_loopback or any_address
    except ValueError:
        own = socket.gethostname().lower()
        return name == "localhost" or (any_address and name in (own, f"{own}.local"))


def _addresses() -> list[str]:
    """The IPv4 address of each of this machine's interfaces."""
    found = []
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                found.append(
                    socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))[20:24])
                )
    return found
