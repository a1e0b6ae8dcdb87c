"""What the host is told of a checkpoint. The data in it is for workers alone."""

from msgspec import Struct

# Opens the content of every blob, so that none is ever taken for a file's.
BLOB_HEADER = b"legionpy state\0\0"
PIECE_BYTES = 256 * 1024  # of each piece of a blob but the last, with the header in the first


class Group(Struct, omit_defaults=True, gc=False):
    """Variables that share objects, and so are saved, loaded and lost together."""

    names: tuple[str, ...]
    data: bytes = b""  # a small pickle
    blobs: tuple[str, ...] = ()  # or the keys of a large one and of its buffers
    left_out: tuple[str, ...] = ()  # the names that the pickle lacks
    uses: tuple[str, ...] = ()  # the variables and libraries that its code and objects need
    is_plain: bool = False  # code that uses it is as repeatable as any
    is_eager: bool = False  # it must be there for every step, whether that names it or not
    # For one that has to be recomputed:
    fingerprint: bytes = b""
    is_stale: bool = False  # the fingerprint is from before steps that seemed only to read it
    is_partial: bool = False  # the fingerprint misses something in it

    @property
    def has_data(self) -> bool:
        return bool(self.data or self.blobs)

    @property
    def is_whole(self) -> bool:
        return self.has_data and not self.left_out


def is_variable(name: str) -> bool:
    """The other names stand for state outside the variables, such as a library's."""
    return name[:1] not in "<["
