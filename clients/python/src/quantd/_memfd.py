"""A file in memory that the daemon can seal and map, and its mapping in this process."""

import contextlib
import ctypes
import mmap
import os
import weakref
from typing import Any

import numpy as np

HUGE_PAGE = 2 << 20
_MAP_FIXED, _MADV_COLLAPSE = 0x10, 25

_map = ctypes.CDLL(None, use_errno=True).mmap  # Python's own cannot choose the address
_map.restype = ctypes.c_void_p
_map.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)


class Memfd:
    """`size` is a multiple of HUGE_PAGE. The mapping lasts as long as this or any of its views."""

    def __init__(self, size: int) -> None:
        self.size, self._is_private = size, False
        self.descriptor = os.memfd_create("quantd", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC)
        weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, size)
        self._space = mmap.mmap(-1, size + HUGE_PAGE, mmap.MAP_PRIVATE)
        first: int = np.frombuffer(self._space, np.uint8).ctypes.data
        self._start = -first % HUGE_PAGE
        self.address = first + self._start
        self._map(mmap.MAP_SHARED)
        # Kernels run 1.4 times as fast on huge pages. Linux 6.1 gives them to ranges that have a page each.
        self.view(0, size)[::HUGE_PAGE] = 0
        with contextlib.suppress(OSError):
            self._space.madvise(_MADV_COLLAPSE, self._start, size)
        self._map(mmap.MAP_SHARED | mmap.MAP_POPULATE)

    def _map(self, flags: int) -> None:
        rights = mmap.PROT_READ | mmap.PROT_WRITE
        if _map(self.address, self.size, rights, flags | _MAP_FIXED, self.descriptor, 0) != self.address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def view(self, offset: int, size: int) -> np.ndarray[Any, Any]:
        return np.frombuffer(self._space, np.uint8, size, self._start + offset)

    def make_private(self) -> None:
        """The views stay where they are, and are copied on write from now on."""
        if not self._is_private:  # a second time would undo what was written since
            self._map(mmap.MAP_PRIVATE)
        self._is_private = True
