"""HTTP requests to listed hosts."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from legionpy import Tool, override


class Http(Tool):
    """HTTP requests to a few allowed hosts.

    A response is a dict with the keys status (check it: 404 is not an exception), url, headers
    and body (parsed if it is JSON, else text, else bytes).
    """

    read_only = ("get",)

    def __init__(
        self,
        hosts: str | Sequence[str],
        *,
        headers: Mapping[str, Any] | None = None,
        write: bool = False,
        max_bytes: int = 5_000_000,
        seconds: float = 30,
    ):
        from legionpy_tools._web import Web

        self._web = Web(hosts, headers or {}, write=write, max_bytes=max_bytes, seconds=seconds)
        if not write:
            self.exclude = ("send",)

    @override
    def description(self) -> str:
        return f"{super().description()}\nAllowed hosts: {', '.join(self._web.hosts)}"

    def get(
        self, url: str, params: dict[str, Any] | None = None, headers: dict[str, str] | None = None
    ) -> dict[str, Any]:
        """Fetch a full URL, adding `params` to its query."""
        return self._web.fetch("GET", url, params, None, headers)

    def send(
        self,
        method: Literal["POST", "PUT", "PATCH", "DELETE"],
        url: str,
        body: Any = None,
        headers: dict[str, str] | None = None,
    ) -> dict[str, Any]:
        """Change something. Text and bytes are sent as they are, any other body as JSON."""
        return self._web.fetch(method, url, None, body, headers)
