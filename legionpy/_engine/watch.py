"""Asks Linux whether a folder was touched, so that a step that wasn't near it costs no search."""

import contextlib
import os
import struct
import sys
import threading
import weakref

from legionpy_sandbox.per_process import PerProcess

_MODIFY, _OPEN, _MOVE, _CREATE, _DELETE = 0x2, 0x20, 0xC0, 0x100, 0x200
_OVERFLOW, _OF_A_FOLDER = 0x4000, 0x40000000
# Opening counts, since a file that is then mapped into memory is written with no event.
_EVENTS = _MODIFY | _OPEN | _MOVE | _CREATE | _DELETE
_EVENT = struct.Struct("iIII")
_MOST_FOLDERS = 256  # each takes a watch from a limit that the user's other programs share


class Watch:
    """Where it can't tell, the answer is always that the folder was touched."""

    def __init__(self) -> None:
        self.is_touched = True
        self._folders = 0

    def was_touched(self) -> bool:
        """Since it was last asked. After a yes, `add` each folder before looking into it."""
        if self._folders:
            _inotify.get().collect()
        if not self.is_touched:
            return False
        self.is_touched, self._folders = False, 0
        return True

    def add(self, descriptor: int | None) -> None:
        self._folders += 1
        has_room = self._folders <= _MOST_FOLDERS
        if not (descriptor is not None and has_room and _inotify.get().add(descriptor, self)):
            self.is_touched = True


class _Inotify:
    """One for each process, since a user may have few. A watch ends when its folder is removed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._watches = weakref.WeakValueDictionary[int, Watch]()
        self._descriptor = -1
        if sys.platform == "linux":
            with contextlib.suppress(ImportError, OSError, AttributeError):
                import ctypes

                self._libc = ctypes.CDLL(None)
                self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def add(self, folder: int, watch: Watch) -> bool:
        if self._descriptor < 0:
            return False
        with self._lock:
            path = b"/proc/self/fd/%d" % folder
            number: int = self._libc.inotify_add_watch(self._descriptor, path, _EVENTS)
            self._watches[number] = watch
        return number >= 0

    def collect(self) -> None:
        with self._lock:
            try:
                # A bounded number of reads, since another worker may never stop writing.
                for _ in range(64):
                    self._note(os.read(self._descriptor, 65536))
            except BlockingIOError:
                return
            except BaseException:  # such as Ctrl-C, with events in hand
                self._touch_all()
                raise
            self._touch_all()

    def _note(self, events: bytes) -> None:
        at = 0
        while at < len(events):
            number, mask, _, length = _EVENT.unpack_from(events, at)
            at += _EVENT.size + length
            if mask & _OVERFLOW:
                self._touch_all()
            elif mask != _OPEN | _OF_A_FOLDER and (watch := self._watches.get(number)):
                watch.is_touched = True

    def _touch_all(self) -> None:
        for watch in list(self._watches.values()):
            watch.is_touched = True


_inotify = PerProcess(_Inotify)


def mapped_files(pid: int) -> set[int]:
    """The inodes that a process can write through memory, which sets no time and sends no event."""
    try:
        with open(f"/proc/{pid}/maps", "rb") as maps:
            return {int(line.split()[4]) for line in maps if b" rw-s " in line}
    except (OSError, ValueError):
        return set()
