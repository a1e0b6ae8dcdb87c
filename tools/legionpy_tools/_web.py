"""Requests that reach only listed hosts, within a size and a total time."""

import ipaddress
import json
import re
import socket
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from ssl import SSLContext
from typing import Any, Self

import httpx2

from legionpy import ConfigError

_PORTS = {"http": 80, "https": 443}
_MAX_REDIRECTS = 10
_HOST = re.compile(r"(?:(https?)://)?(\*\.)?([\w.-]+|\[[0-9a-f:.]+\])(?::(\d{1,5}))?/?")
# These would send a request to another site behind the same address, or smuggle in a second one.
_RESERVED = re.compile(r"host|content-length|transfer-encoding|connection|upgrade|proxy-.*", re.I)


@dataclass(frozen=True)
class Host:
    schemes: tuple[str, ...]
    name: bytes
    port: int | None
    subdomains: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _HOST.fullmatch(text.strip().lower())
        if not found:
            raise ConfigError(
                "Write each of Http's hosts like 'api.example.com', '*.example.com' or "
                f"'http://intranet:8080', with no path. Got {text.rpartition('@')[2]!r}."
            )
        scheme, star, name, port = found.groups()
        url = httpx2.URL(f"https://{name}")
        schemes = (scheme,) if scheme else ("https", "http") if _is_loopback(url) else ("https",)
        return cls(schemes, url.raw_host, int(port) if port else None, bool(star))

    def admits(self, url: httpx2.URL) -> bool:
        if url.scheme not in self.schemes:
            return False
        usual = _PORTS[url.scheme]
        if (usual if url.port is None else url.port) != (self.port or usual):
            return False
        if self.subdomains:
            return url.raw_host.endswith(b"." + self.name)
        return url.raw_host == self.name


class Web:
    def __init__(
        self,
        hosts: str | Iterable[str],
        headers: Mapping[str, Any],
        *,
        write: bool,
        max_bytes: int,
        seconds: float,
    ) -> None:
        self.hosts = [hosts] if isinstance(hosts, str) else list(hosts)
        if not self.hosts:
            raise ConfigError("Http needs at least one host, as in Http(['api.example.com']).")
        by_host = _headers_by_host(headers, self.hosts)
        self._allowed: list[tuple[Host, Mapping[str, str]]] = [
            (Host.parse(host), by_host.get(host, {})) for host in self.hosts
        ]
        self._write, self._max_bytes, self._seconds = write, max_bytes, seconds

    @cached_property
    def _tls(self) -> SSLContext:
        return httpx2.create_ssl_context()

    def fetch(self, method: str, url: str, params: Any, body: Any, headers: Any) -> dict[str, Any]:
        if method != "GET" and not self._write:
            raise PermissionError("Only GET requests are allowed.")
        if reserved := [name for name in headers or () if _RESERVED.fullmatch(name.strip())]:
            raise PermissionError(f"The header {reserved[0]!r} can't be set.")
        content = {"content" if isinstance(body, str | bytes) else "json": body}
        # A client per call: no cookie or connection passes from one conversation to another.
        with httpx2.Client(verify=self._tls) as client, _Deadline(self._seconds) as deadline:
            try:
                target = httpx2.URL(url).copy_merge_params(params) if params else httpx2.URL(url)
                self._headers_for(target)
                request = client.build_request(method, target, timeout=self._seconds, **content)
                request.extensions["trace"] = deadline.watch
                return self._follow(client, request, headers or {})
            except httpx2.InvalidURL as error:
                raise ValueError(f"That is not a valid URL: {error}") from None
            except httpx2.LocalProtocolError:  # its text would quote the header, a credential too
                raise ValueError("A header's name or value is not valid in HTTP.") from None
            except httpx2.TimeoutException:
                raise deadline.error() from None
            except httpx2.HTTPError as error:
                raise ConnectionError(f"{method} {url} failed: {error}") from None

    def _follow(self, client: httpx2.Client, request: httpx2.Request, own: Any) -> dict[str, Any]:
        origin = request.url.origin
        for _ in range(_MAX_REDIRECTS + 1):
            added = httpx2.Headers(own if request.url.origin == origin else {})
            added.update(self._headers_for(request.url))
            request.headers.update(added)
            response = client.send(request, stream=True)
            try:
                if response.next_request is None:
                    return self._read(response)
            finally:
                response.close()
            client.cookies.clear()
            request = response.next_request
            for name in {*added, "cookie"}:
                request.headers.pop(name, None)
        raise ConnectionError(f"Gave up after {_MAX_REDIRECTS} redirects.")

    def _headers_for(self, url: httpx2.URL) -> Mapping[str, str]:
        matches = [(host.subdomains, extra) for host, extra in self._allowed if host.admits(url)]
        if not matches:
            place = f"{url.scheme}://{url.netloc.decode()}" if url.host else repr(str(url))
            raise PermissionError(
                f"{place} is not allowed. Give a full https:// URL on: {', '.join(self.hosts)}."
            )
        return min(matches, key=lambda match: match[0])[1]  # an exact host before a pattern

    def _read(self, response: httpx2.Response) -> dict[str, Any]:
        data = bytearray()
        for chunk in response.iter_bytes():  # decompressed, a bounded piece at a time
            data += chunk
            if len(data) > self._max_bytes:
                raise ValueError(f"The response is over the limit of {self._max_bytes:,} bytes.")
        return {
            "status": response.status_code,
            "url": str(response.url),
            "headers": {k: v for k, v in response.headers.items() if k != "set-cookie"},
            "body": _body(bytes(data), response),
        }


class _Deadline:
    """Cuts the connections off. A timeout per read wouldn't stop a server that drips bytes."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._passed = seconds, False
        self._sockets: list[socket.socket] = []
        self._timer = threading.Timer(seconds, self._cut)

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._timer.cancel()
        self._timer.join()
        for connection in self._sockets:
            connection.close()
        if self._passed and isinstance(error, Exception | None):  # a cut body can look complete
            raise self.error() from None

    def error(self) -> TimeoutError:
        return TimeoutError(f"No complete response within {self._seconds:g} seconds.")

    def watch(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.complete"):
            # A duplicate, because starting TLS detaches the original.
            self._sockets.append(info["return_value"].get_extra_info("socket").dup())
            if self._passed:
                self._cut()

    def _cut(self) -> None:
        self._passed = True
        for connection in self._sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def _headers_by_host(headers: Mapping[str, Any], hosts: list[str]) -> Mapping[str, Any]:
    if len(hosts) == 1 and all(isinstance(value, str) for value in headers.values()):
        return {hosts[0]: headers}
    if all(host in hosts and isinstance(value, Mapping) for host, value in headers.items()):
        return headers
    raise ConfigError(
        "Say which of Http's hosts gets which headers, as in "
        f"headers={{{hosts[0]!r}: {{'Authorization': ...}}}}."
    )


def _is_loopback(url: httpx2.URL) -> bool:
    try:
        return ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return url.host == "localhost"


def _body(data: bytes, response: httpx2.Response) -> Any:
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind.endswith(("/json", "+json")):
        with suppress(ValueError, RecursionError):
            return json.loads(data)
    try:
        return data.decode(response.charset_encoding or "utf-8-sig")
    except (ValueError, LookupError):
        return data.decode(errors="replace") if kind.startswith("text/") else data
