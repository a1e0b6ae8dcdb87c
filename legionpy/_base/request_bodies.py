"""Reads the body of an HTTP request, up to a limit. Only the extras that serve one import this."""

from collections.abc import AsyncGenerator

from starlette.exceptions import HTTPException
from starlette.requests import Request


async def pieces_up_to(request: Request, most: float, refusal: str) -> AsyncGenerator[bytes, None]:
    """Past `most` bytes, whether announced or sent, the answer is a 413 that says `refusal`."""
    length = request.headers.get("content-length", "")
    if length.isdecimal() and float(length) > most:
        raise HTTPException(413, refusal)
    async for piece in request.stream():
        if (most := most - len(piece)) < 0:
            raise HTTPException(413, refusal)
        yield piece
