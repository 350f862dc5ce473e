"""Sending HTTP requests to the daemon's API."""

import http.client
import json
import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

from xbaton_core.rpc.tokens import API_TOKEN_VARIABLE

COORDINATOR_VARIABLE = "XBATON_COORDINATOR"
DEFAULT_URL = "http://127.0.0.1:8470"

FilePath = str | os.PathLike[str]


class CoordinatorError(Exception):
    """The daemon refused a request, or could not be reached.

    `status` is the HTTP status, or None if there was no answer.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class HttpTransport:
    """Sends requests, each on a new connection, so it is thread-safe and fork-safe. No proxy."""

    def __init__(
        self, url: str | None, token: str | None, ca_file: FilePath | None, timeout_s: float
    ) -> None:
        url = url or os.environ.get(COORDINATOR_VARIABLE) or DEFAULT_URL
        self._parts = urlsplit(url if "://" in url else f"http://{url}")
        if (
            self._parts.scheme not in ("http", "https")
            or not self._parts.hostname
            or self._parts.username
            or self._parts.port == 0
        ):
            raise ValueError(f"the coordinator's URL must be like {DEFAULT_URL}")
        self.url = self._parts.geturl().rstrip("/")
        self._tls = None
        if self._parts.scheme == "https":
            self._tls = ssl.create_default_context(cafile=ca_file)
        token = (token or os.environ.get(API_TOKEN_VARIABLE, "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("a token is one word of printable ASCII")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._timeout_s = timeout_s

    def call(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Any:  # noqa: ANN401
        """Send a request, and return the response's JSON."""
        with self.open(method, path, body, headers) as response:
            content = response.read()
        try:
            return json.loads(content) if content else None
        except ValueError:
            message = f"{self.url} does not answer as xbaton does"
            raise CoordinatorError(message, response.status) from None

    def events(self, path: str) -> Iterator[tuple[str, Any]]:
        """Yield the name and the data of each server-sent event."""
        with self.open("GET", path) as response:
            name = ""
            for line in response:
                if line.startswith(b"event: "):
                    name = line.removeprefix(b"event: ").decode().strip()
                elif line.startswith(b"data: ") and line.endswith(b"\n"):
                    yield name, json.loads(line.removeprefix(b"data: "))

    @contextmanager
    def open(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        host, port, timeout_s = self._parts.hostname or "", self._parts.port, self._timeout_s
        connection = (
            http.client.HTTPSConnection(host, port, timeout=timeout_s, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(host, port, timeout=timeout_s)
        )
        all_headers = {"Content-Type": "application/json", **self._headers, **(headers or {})}
        content = None if body is None else json.dumps(body).encode()
        with closing(connection):
            with self._translating(OSError):
                connection.request(
                    method, f"{self._parts.path.rstrip('/')}/api/v1{path}", content, all_headers
                )
                response = connection.getresponse()
            # From here on, any other OSError comes from the caller, such as a full disk.
            with closing(response), self._translating(ConnectionError, TimeoutError, ssl.SSLError):
                if response.status >= 300:
                    raise self._error_from(response)
                yield response

    @contextmanager
    def _translating(self, *kinds: type[OSError]) -> Iterator[None]:
        expected: tuple[type[Exception], ...] = (http.client.HTTPException, *kinds)
        try:
            yield
        except expected as error:
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise CoordinatorError(
                f"cannot reach the coordinator at {self.url} ({cause}); is `xbaton serve` running?"
            ) from error

    def _error_from(self, response: http.client.HTTPResponse) -> CoordinatorError:
        try:
            message = json.loads(response.read(1 << 20))["error"]["message"]
        except (ValueError, LookupError, TypeError):
            message = f"{self.url} answered {response.status} {response.reason}"
        if response.status == 401:
            message = f"the coordinator's token is wrong or missing; set {API_TOKEN_VARIABLE}"
        return CoordinatorError(message, response.status)
