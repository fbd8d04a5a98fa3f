"""Copying a NumPy array on several threads, as torch does its tensors."""

import contextlib
import os
import threading
from collections import deque
from typing import Any

import numpy as np

PART_BYTES = 4 << 20  # about half a millisecond, which pays for starting a thread
MOST_THREADS = 4


def copy_on_threads(target: np.ndarray[Any, Any], source: np.ndarray[Any, Any]) -> None:
    """No thread outlives the call, so a fork loses none."""
    count = source.nbytes // PART_BYTES
    if count < 2:
        target[...] = source
        return
    axis = next((axis for axis, size in enumerate(source.shape) if size >= count), np.argmax(source.shape))
    parts = deque(zip(np.array_split(target, count, axis), np.array_split(source, count, axis), strict=True))

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                np.copyto(*parts.popleft())

    helpers = []
    with contextlib.suppress(RuntimeError):  # no thread starts while Python exits
        for _ in range(min(count, len(os.sched_getaffinity(0)), MOST_THREADS) - 1):
            (helper := threading.Thread(target=work, name="quantd-copy")).start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
