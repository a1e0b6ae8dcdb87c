"""The host's objects that one sandbox has been given, by the ids that it knows them by."""

import os
import threading
from typing import Any

from legionpy_sandbox.wire import Handle

PLACED = "@"  # opens the id of an object that is at a path in a tool, and so outlives a process


class Handles:
    def __init__(self) -> None:
        self.objects: dict[str, object] = {}
        self.classes: dict[str, type | None] = {}  # of records and enums, found as they crossed
        self.passed: dict[int, tuple[str, Any]] = {}  # by id(): functions that were arguments
        self._by_object: dict[int, Handle] = {}  # by id(), which is safe while `objects` holds them
        self._lock = threading.Lock()

    def of(self, item: object) -> Handle | None:
        return self._by_object.get(id(item))

    def inherit(self, item: object, source: "Handles") -> None:
        if handle := source.of(item):
            self._by_object[id(item)], self.objects[handle.id] = handle, item

    def add(self, key: str, item: object, path: str = "") -> Handle:
        with self._lock:
            if (handle := self._by_object.get(id(item))) is None:
                is_free = path and PLACED + path not in self.objects
                handle = Handle(key, PLACED + path if is_free else os.urandom(12).hex())
                self._by_object[id(item)], self.objects[handle.id] = handle, item
        return handle
