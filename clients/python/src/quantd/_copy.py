"""Copying a NumPy array on several threads, as torch does its tensors."""

import contextlib
import os
import sys
import threading
from typing import Any

import numpy as np

THREAD_BYTES = 4 << 20  # at least: about half a millisecond, which pays for starting it
MOST_THREADS = 4


def copy_on_threads(target: np.ndarray[Any, Any], source: np.ndarray[Any, Any]) -> None:
    """The target is contiguous, and each thread writes one stretch of it."""
    count = min(source.nbytes // THREAD_BYTES, len(os.sched_getaffinity(0)), MOST_THREADS)
    if count < 2 or sys.is_finalizing():  # then Thread.start would wait for ever
        target[...] = source
        return
    if source.flags.c_contiguous:
        target, source = target.reshape(-1), source.reshape(-1)
    left = list(zip(*(np.array_split(each.squeeze(), count) for each in (target, source)), strict=True))
    errors: list[Exception] = []

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                part = left.pop()
                try:
                    np.copyto(*part)
                except Exception as error:
                    errors.append(error)

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # a thread that is refused leaves its part to the others
            for _ in range(count - 1):
                (helper := threading.Thread(target=work, name="quantd-copy")).start()
                helpers.append(helper)
        work()
    finally:
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
