"""Reads an image's size from its structure. A snippet may have made it, so nothing decodes it."""

import struct
import zlib

_OTHER_FORMATS = (b"II*\0", b"MM\0*")  # TIFF
_BMP_HEADERS = (12, 40, 52, 56, 108, 124)
_JPEG_FRAMES = {0xC0, 0xC1, 0xC2}  # baseline, extended and progressive
_MOST_PARTS = 100_000


def is_other_image(data: bytes) -> bool:
    """Whether it is in a common format that no provider takes: TIFF, BMP or AVIF."""
    is_bmp = data.startswith(b"BM") and int.from_bytes(data[14:18], "little") in _BMP_HEADERS
    return is_bmp or data.startswith(_OTHER_FORMATS) or data[4:12] == b"ftypavif"


def longer_side(data: bytes, media_type: str) -> int | None:
    """In pixels. None unless it is a whole, still image: a provider would refuse the request."""
    read = {"image/png": _png, "image/jpeg": _jpeg, "image/gif": _gif, "image/webp": _webp}
    try:
        sides = read[media_type](data)
    except (struct.error, IndexError):
        return None
    return max(sides) if sides and all(sides) else None


def _png(data: bytes) -> tuple[int, ...]:
    at, kinds = 8, set[bytes]()
    for _ in range(_MOST_PARTS):
        size, kind = struct.unpack_from(">I4s", data, at)
        (checksum,) = struct.unpack_from(">I", data, at + 8 + size)
        if kind == b"IHDR" and zlib.crc32(data[at + 4 : at + 8 + size]) != checksum:
            break
        if kind == b"IEND":
            return struct.unpack_from(">II", data, 16) if kinds >= {b"IHDR", b"IDAT"} else ()
        kinds.add(kind)
        at += size + 12
    return ()


def _jpeg(data: bytes) -> tuple[int, ...]:
    at = 2
    for _ in range(_MOST_PARTS):
        lead, marker, size = struct.unpack_from(">BBH", data, at)
        if lead != 0xFF:
            break
        if marker in _JPEG_FRAMES:
            return struct.unpack_from(">HH", data, at + 5) if data.rfind(b"\xff\xd9") > at else ()
        at += 1 if marker == 0xFF else size + 2
    return ()


def _gif(data: bytes) -> tuple[int, ...]:
    def palette(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at, frames = 13 + palette(data[10]), 0
    while data[at] in b",!":
        is_frame = data[at] == ord(",")
        frames += is_frame
        at += 11 + palette(data[at + 9]) if is_frame else 2
        while data[at]:
            at += data[at] + 1
        at += 1
    return struct.unpack_from("<HH", data, 6) if frames == 1 and data[at] == ord(";") else ()


def _webp(data: bytes) -> tuple[int, ...]:
    size, kind = struct.unpack_from("<I4x4s", data, 4)
    if size + 8 > len(data):
        return ()
    if kind == b"VP8 ":
        return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    if kind == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    is_still = kind == b"VP8X" and not data[20] & 2
    return tuple(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27) if is_still)
