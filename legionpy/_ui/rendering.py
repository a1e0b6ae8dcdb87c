"""Templates, in which whatever isn't our own markup stays text."""

import hashlib
import secrets
import time
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from legionpy._base.errors import ConfigError
from legionpy._base.files import File, content_of, size_text
from legionpy._base.terminal import clean
from legionpy._models.prices import dollars

_LARGEST_PICTURE = 10 * 2**20


def render(template: str, **values: Any) -> Markup:
    return Markup(_environment().get_template(template).render(values))


def link(page: str, /, **query: object) -> str:
    """Relative, with ids in the query, where "/" and ".." mean nothing."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{page}?{given}" if given else page


def file_link(id: str, file: File, page: str = "file") -> str:
    return link(page, id=id, name=file.name, hash=content_of(file).hash)


def picture_link(id: str, file: File) -> str:
    """Empty unless it is a picture that a page can show. An SVG isn't: it can hold script."""
    is_picture = file.media_type in ("image/png", "image/jpeg", "image/gif", "image/webp")
    return file_link(id, file, "picture") if is_picture and file.size <= _LARGEST_PICTURE else ""


def number_in(request: Request, name: str) -> int | None:
    given = request.query_params.get(name)
    if given and not (given.isascii() and given.isdigit() and len(given) < 10):
        raise ConfigError(f"'{name}' in the address must be a whole number of up to 9 digits.")
    return int(given) if given else None


def version_of(*state: object) -> str:
    return f'"{hashlib.sha256(ascii(state).encode()).hexdigest()[:20]}"'


def unchanged(request: Request, version: str) -> Response | None:
    return Response(status_code=304) if request.headers.get("if-none-match") == version else None


def live(template: str, version: str, **values: Any) -> Response:
    html = render(template, version=version, form_key=secrets.token_hex(16), **values)
    return HTMLResponse(html, headers={"ETag": version})


def from_script(request: Request) -> bool:
    return "x-requested-with" in request.headers


def refusal(request: Request, status: int, message: str, typed: str = "") -> Response:
    """The script shows the message in place. Without it, a page does, with what was typed."""
    if from_script(request):
        return PlainTextResponse(clean(message), status)
    home = request.scope.get("root_path")  # unknown to a request that the guard turned away
    return HTMLResponse(render("refusal.html", message=message, typed=typed, home=home), status)


def ago(moment: float) -> str:
    minutes = int(time.time() - moment) // 60
    if minutes < 1:
        return "just now"
    if minutes < 24 * 60:
        return f"{minutes} min ago" if minutes < 60 else f"{minutes // 60} h ago"
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _duration(seconds: float) -> str:
    if seconds < 0.001:
        return "<1 ms"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def _spelled_out(value: object) -> object:
    """A bidirectional override could make a call read as another."""
    return clean(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_spelled_out,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"link": link, "now": time.monotonic}
    environment.globals |= {"file_link": file_link, "picture_link": picture_link}
    environment.filters |= {
        "ago": ago,
        "counted": counted,
        "dollars": dollars,
        "size": size_text,
        "duration": _duration,
        "clock": lambda moment: f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M:%S}",
        "thousands": "{:,}".format,
    }
    return environment
