"""Reads what a client posts."""

import asyncio
import json
import re
from itertools import islice
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from legionpy._base.limits import MEGABYTE
from legionpy._base.request_bodies import pieces_up_to
from legionpy._base.text import one_line

Body = TypeVar("Body", bound=BaseModel)
_ID_CHARS = 1000
_MOST_ITEMS = 1_000_000  # parsed, each takes many times its bytes
_ITEM = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[,{\[]', re.S)


class ThreadOnly(BaseModel):
    thread_id: str = Field(alias="threadId")


async def read(request: Request, kind: type[Body], most_mb: float) -> Body:
    # No form has this type, and another site's script can send it only if CORS allows that.
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise HTTPException(415, "Send the header Content-Type: application/json.")
    body, refusal = bytearray(), f"The request is over the limit of {most_mb:g} MB."
    async for piece in pieces_up_to(request, most_mb * MEGABYTE, refusal):
        body += piece
    return await asyncio.to_thread(_parse, body, kind)


def _parse(body: bytearray, kind: type[Body]) -> Body:
    if len(body) > _MOST_ITEMS and any(islice(_ITEM.finditer(body), _MOST_ITEMS, None)):
        raise HTTPException(413, "The request has too many parts.")
    try:
        # Half an emoji, which JavaScript sends readily, would stay in the history and block it.
        text = json.dumps(json.loads(body), ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON: {one_line(str(error), 200)}") from None
    try:
        given = kind.model_validate_json(text.encode(errors="replace"))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise HTTPException(
            422, one_line(f"Not AG-UI input. {place}: {first['msg']}", 400)
        ) from None
    ids = [vars(given)["thread_id"], *(each.id for each in vars(given).get("messages", ()))]
    if not all(0 < len(id) <= _ID_CHARS for id in ids):
        raise HTTPException(422, f"A thread's or message's id has 1 to {_ID_CHARS} characters.")
    return given
