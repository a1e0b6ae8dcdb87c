"""Values as bytes: what crosses between host and worker, and what the journal keeps.

`_format` defines the bytes. `decode` is safe on bytes written by an attacker, once `weigh`
has shown that there is room for the value.
"""

from legionpy_sandbox.wire import tables
from legionpy_sandbox.wire._caseless import CaselessDict
from legionpy_sandbox.wire._decode import decode
from legionpy_sandbox.wire._encode import encode, refusal
from legionpy_sandbox.wire._format import (
    TAGGED,
    Carrier,
    Handle,
    Member,
    Record,
    Tracked,
    WireError,
)
from legionpy_sandbox.wire._weigh import scan, weigh

__all__ = [
    "TAGGED",
    "Carrier",
    "CaselessDict",
    "Handle",
    "Member",
    "Record",
    "Tracked",
    "WireError",
    "decode",
    "encode",
    "refusal",
    "scan",
    "tables",
    "weigh",
]
