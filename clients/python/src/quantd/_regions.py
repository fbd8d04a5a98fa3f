"""Memory that is shared with the daemon, and the room in it that arrays take."""

import enum
import json
import os
import socket
import threading
import weakref
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from quantd import errors
from quantd._memfd import HUGE_PAGE, Memfd
from quantd._transport import Deadline, Transport, error_of

Bytes = np.ndarray[Any, Any]
ALIGNMENT = 64
LEAST_REGION = 16 << 20  # smaller arrays share one, since each region takes a connection
SECONDS_AFTER_REFUSAL = 10


def aligned(size: int, unit: int = ALIGNMENT) -> int:
    return size + -size % unit


class Use(enum.Enum):
    ASKED = enum.auto()  # by the caller
    COPIES = enum.auto()  # of inputs, which the caller never sees
    RESULTS = enum.auto()  # which must act as ordinary arrays do


class Region:
    """Room is handed out from the start on, and is all free again once no array is left in it."""

    def __init__(self, connection: socket.socket, size: int, use: Use) -> None:
        self._connection, self.size, self.use = connection, size, use
        self.is_retired = False  # then its room is never handed out again
        self._used = 0
        self._arrays: deque[None] = deque()  # a counter that needs no lock
        weakref.finalize(self, connection.close)
        self._file = Memfd(size)
        self.address = self._file.address
        socket.send_fds(connection, [b"\0"], [self._file.descriptor])
        with connection.makefile("rb") as lines:
            if not (line := lines.readline(4096)):
                raise ConnectionError("the connection was closed")
        if "region" not in (answer := json.loads(line)):
            raise error_of(answer)
        self.id: str = answer["region"]
        connection.setblocking(False)

    def is_shared(self) -> bool:
        """The daemon says nothing more until it hangs up."""
        try:
            self._connection.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def is_idle(self) -> bool:
        return not self._arrays

    def has_room(self, size: int) -> bool:
        return not self.is_retired and (self._used if self._arrays else 0) + size <= self.size

    def take(self, size: int) -> Bytes:
        """Each view of the result keeps it, and so the region, alive."""
        offset = self._used if self._arrays else 0
        self._used = offset + aligned(size)
        room = self._file.view(offset, size)
        self._arrays.append(None)
        weakref.finalize(room, self._release)
        return room

    def _release(self) -> None:
        self._arrays.pop()

    def end(self) -> None:
        self.is_retired = True
        self._connection.close()

    def make_private(self) -> None:
        self.end()
        self._file.make_private()


class Span(NamedTuple):
    region: Region
    offset: int
    size: int


_lock = threading.RLock()  # guards the regions of all pools, and is held across a fork
_pools: weakref.WeakSet["Pool"] = weakref.WeakSet()
_regions: weakref.WeakSet[Region] = weakref.WeakSet()  # some outlive their pool


class Pool:
    """One client's regions. It keeps up to `limit` bytes of them for the next call."""

    def __init__(self, transport: Transport, limit: int) -> None:
        if limit < 0:
            raise ValueError("shared_memory must be 0 or more bytes")
        self._transport, self._limit = transport, limit
        self.is_possible = transport.endpoint.url.startswith("unix:") and hasattr(os, "memfd_create")
        self._pause = Deadline(0)
        self._all: weakref.WeakSet[Region] = weakref.WeakSet()
        self._kept: list[Region] = []
        self._promised = 0  # bytes of the regions that are being made
        with _lock:
            _pools.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self._transport, self._limit)

    def close(self) -> None:
        with _lock:
            self._kept.clear()

    def find(self, address: int, size: int) -> Span | None:
        with _lock:
            for region in self._all:
                if 0 <= address - region.address <= region.size - size and region.is_shared():
                    return Span(region, address - region.address, size)
        return None

    def take(self, size: int, deadline: Deadline) -> Bytes:
        """Room that the caller asked for, which is not under the limit."""
        room = self._reuse(size, Use.ASKED)
        return self._add(size, Use.ASKED, deadline) if room is None else room

    def try_to_take(self, size: int, use: Use, deadline: Deadline) -> Bytes | None:
        """None if the limit or the daemon does not allow it. The socket serves then, and names any fault."""
        if not self.is_possible:
            return None
        with _lock:
            if (room := self._reuse(size, use)) is not None:
                return room
            if self._pause.allows(0) or not self._make_way(_region_size(size)):
                return None
            self._promised += _region_size(size)
        try:
            return self._add(size, use, deadline)
        except errors.DeadlineExceeded:
            raise
        except errors.Error:
            self._pause = Deadline(SECONDS_AFTER_REFUSAL)
            return None
        finally:
            with _lock:
                self._promised -= _region_size(size)

    def _reuse(self, size: int, use: Use) -> Bytes | None:
        with _lock:
            for region in sorted(self._all, key=lambda each: (each.size, each.is_idle())):
                if region.use is use and region.has_room(size):
                    if region.is_shared():
                        return region.take(size)
                    region.is_retired = True
        return None

    def _make_way(self, size: int) -> bool:
        self._kept = [region for region in self._kept if not region.is_retired]
        free = (
            self._limit - self._promised - sum(each.size for each in self._all if each.use is not Use.ASKED)
        )
        idle = [region for region in self._kept if region.is_idle()]
        if free + sum(region.size for region in idle) < size:
            return False
        while free < size:
            self._kept.remove(oldest := idle.pop(0))
            free += oldest.size
        return True

    def _add(self, size: int, use: Use, deadline: Deadline) -> Bytes:
        try:
            connection = self._transport.upgrade("/v1/regions", "quantd-region", deadline)
            region = Region(connection, _region_size(size), use)
        except errors.Error:
            raise
        except TimeoutError:
            raise self._transport.timed_out() from None
        except OSError as cause:
            url = self._transport.endpoint.url
            raise errors.Unavailable(f"cannot share memory with quantd at {url}: {cause}") from cause
        with _lock:
            self._all.add(region)
            _regions.add(region)
            if use is not Use.ASKED:
                self._kept.append(region)
            return region.take(size)


def _region_size(size: int) -> int:
    return aligned(max(size, LEAST_REGION), HUGE_PAGE)


def _before_fork() -> None:
    """The child gets the arrays too, so their room is never reused, and results become the parent's own."""
    _lock.acquire()
    for region in list(_regions):
        region.is_retired |= not region.is_idle()
        if region.use is Use.RESULTS and not region.is_idle():
            region.make_private()


def _in_child() -> None:
    _lock.release()
    for region in list(_regions):
        region.make_private()
    for pool in _pools:
        pool._all.clear()
        pool._kept.clear()
        pool._promised = 0


os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_in_child)
