"""Values as bytes: what crosses between host and worker, and what the journal keeps.

`_format` defines the bytes. `decode` is safe on bytes written by an attacker.
"""

from legionpy_sandbox.wire._decode import decode
from legionpy_sandbox.wire._encode import encode
from legionpy_sandbox.wire._format import Carrier, Handle, Member, Record, WireError

__all__ = ["Carrier", "Handle", "Member", "Record", "WireError", "decode", "encode"]
