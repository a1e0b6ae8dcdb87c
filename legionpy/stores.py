"""Keeping conversations in SQLite or PostgreSQL, and the protocol for a store of your own."""

import os

from legionpy import _store
from legionpy._store.protocol import ConversationInfo, Progress, Store, Writer
from legionpy._store.storage import Item, Storage

__all__ = ["ConversationInfo", "Item", "Progress", "Storage", "Store", "Writer", "open_store"]


def open_store(url_or_path: str | os.PathLike[str], *, lease_seconds: float = 30) -> Store:
    """Opens the store at a path, a `sqlite:///` URL or a `postgresql://` URL, creating it if new.

    `lease_seconds` is how long this process keeps its conversations once it stops responding.
    """
    return _store.open_store(url_or_path, lease_seconds=lease_seconds)
