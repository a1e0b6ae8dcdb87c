"""A Pillow image in a tool's result crosses as an `Image`, in PNG."""

import io
import sys
from typing import Any

from legionpy._models.protocol import Image

_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def is_pillow(item: object) -> bool:
    return issubclass(type(item), getattr(sys.modules.get("PIL.Image"), "Image", ()))


def from_pillow(picture: Any) -> Image:
    if picture.mode in ("I", "F"):  # converting would clip them to 8 bits, and say nothing
        raise TypeError(
            f"It holds a Pillow image of mode {picture.mode}, which PNG can't hold. It has to "
            'return an array, or convert the image: image.convert("L").'
        )
    if picture.mode not in _PNG_MODES:
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.save(file := io.BytesIO(), "PNG")
    return Image(file.getvalue())
