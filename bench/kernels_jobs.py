"""What the kernel benchmarks share: a piece of work with its memory, and a timer."""

import ctypes
import functools
import math
import mmap
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

Array = np.ndarray[Any, Any]
Call = Callable[[], object]

BENCH = Path(__file__).resolve().parent
SIDE = 4096
QUANTIZE, DEQUANTIZE, FAKE_QUANTIZE = range(3)
REALS: dict[str, DTypeLike] = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
}
CODES = {"i8": np.int8, "u8": np.uint8, "i4": np.int8, "u4": np.uint8, "i2": np.int8, "i16": np.int16}
CODES |= {"i32": np.int32, "f8E4M3FN": np.uint8, "f8E5M2": np.uint8}


def buffer(count: int, dtype: DTypeLike) -> Array:
    """Every contestant's memory comes from here, so all get the same alignment and page size."""
    huge_page = 2 << 20
    size = count * np.dtype(dtype).itemsize
    memory = mmap.mmap(-1, size + 2 * huge_page, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    start = -whole.ctypes.data % huge_page
    array: Array = whole[start : start + size].view(dtype)
    return array


def filled(values: Array, dtype: DTypeLike) -> Array:
    array = buffer(values.size, dtype)
    array[:] = values.ravel()
    return array


class FlatJob(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("dtype", "output_dtype", "storage", "profile", "scale_dtype")),
        *(
            (name, ctypes.c_void_p)
            for name in ("shape", "blocks", "input", "output", "scales", "zero_points")
        ),
        *(
            (name, ctypes.c_int64)
            for name in ("rank", "count", "direction", "computes", "symmetric", "measure", "method")
        ),
    )


def load_shim(build: Path, isa: str | None) -> tuple[ctypes.CDLL, str]:
    library = ctypes.CDLL(str(build / "libquantd.so"))
    library.qd_isa.restype = ctypes.c_char_p
    flags = {b"avx512": ["-mavx512f"], b"avx2": ["-mavx2"]}.get(library.qd_isa(), [])
    sources = [f"-I{BENCH.parent}/include", f"{BENCH}/kernels_shim.c", f"{build}/libquantd.so"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["cc", "-O3", "-shared", "-fPIC", *flags, *sources, "-o", f"{folder}/shim.so"], check=True
        )
        shim = ctypes.CDLL(f"{folder}/shim.so")
    shim.move_bytes.argtypes = (*(ctypes.c_void_p, ctypes.c_size_t) * 2, ctypes.c_size_t, ctypes.c_bool)
    shim.run_job.argtypes = (ctypes.c_void_p, ctypes.c_int64)
    shim.observe.argtypes = (ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
    shim.observe.restype = ctypes.c_size_t
    if isa:
        shim.cap_isa(isa.encode())
    return shim, library.qd_isa().decode()


@functools.cache
def gaussian(real: str) -> Array:
    return np.random.default_rng(0).standard_normal(1 << 20, np.float32).astype(REALS[real])


@dataclass(frozen=True)
class Work:
    shape: tuple[int, ...] = (SIDE, SIDE)
    blocks: tuple[int, ...] = (0, 0)
    direction: int = QUANTIZE
    real: str = "f32"
    storage: str = "i8"
    profile: str = "onnx"
    scheme: str = ""  # "symmetric" or "asymmetric" computes the scales
    scale_dtype: str = "f32"
    measure: bool = False
    mse: bool = False
    relu: bool = False  # for an Observation


class Job:
    """A piece of work with its memory. Calling it runs quantd."""

    def __init__(self, shim: ctypes.CDLL, work: Work) -> None:
        random = np.random.default_rng(0)
        self.shim, self.work, self.count = shim, work, math.prod(work.shape)
        bits = 8 if work.storage.startswith("f") else int(work.storage[1:])
        code_bytes = (self.count * bits + 7) // 8
        if work.direction == DEQUANTIZE:
            self.input = filled(
                np.resize(gaussian("f32").view(np.uint8)[::4], code_bytes) & 0xBF, np.uint8
            )  # no NaN
        else:
            self.input = filled(np.resize(gaussian(work.real), self.count), REALS[work.real])
        reals_out = work.direction != QUANTIZE
        self.output = buffer(self.count, REALS[work.real]) if reals_out else buffer(code_bytes, np.uint8)
        blocks = math.prod(
            -(-size // (block or size)) for size, block in zip(work.shape, work.blocks, strict=True)
        )
        self.scales = filled(random.uniform(8, 16, blocks) / 2 ** min(bits, 16), REALS[work.scale_dtype])
        self.zero_points = filled(random.integers(0, 2, blocks), CODES[work.storage])
        has_zero_points = work.scheme or not work.storage.startswith("f")
        codes = work.storage if work.direction == DEQUANTIZE else work.real
        self.sizes = np.array([work.shape, work.blocks], np.int64)
        self.flat = FlatJob(
            *(name.encode() for name in (codes, work.real, work.storage, work.profile, work.scale_dtype)),
            *(
                array.ctypes.data
                for array in (self.sizes[0], self.sizes[1], self.input, self.output, self.scales)
            ),
            self.zero_points.ctypes.data if has_zero_points else None,
            *(
                len(work.shape),
                blocks,
                work.direction,
                bool(work.scheme),
                work.scheme == "symmetric",
                work.measure,
                work.mse,
            ),
        )

    def __call__(self, times: int = 1) -> None:
        self.shim.run_job(ctypes.byref(self.flat), times)

    def move(self, streams: int, bypass_cache: bool) -> None:
        source, target = self.input, self.output
        self.shim.move_bytes(
            source.ctypes.data, source.nbytes, target.ctypes.data, target.nbytes, streams, bypass_cache
        )

    def bytes_moved(self) -> int:
        return sum(array.nbytes for array in (self.input, self.output, self.scales, self.zero_points))


class Observation(Job):
    """Calling it summarises the input, and leaves the summary's bins in the output."""

    def __init__(self, shim: ctypes.CDLL, work: Work) -> None:
        super().__init__(shim, work)
        self.output = self.output[: self.input.nbytes // 64]
        if work.relu:
            np.maximum(self.input, 0, out=self.input)

    def __call__(self, times: int = 1) -> None:
        for _ in range(times):
            self.size = self.shim.observe(self.input.ctypes.data, self.count, self.output.ctypes.data)

    def top_half_counts(self) -> Array:
        """The bins, added up by the top 16 bits of their values."""
        numbers = [
            sum((byte & 0x7F) << 7 * place for place, byte in enumerate(leb128))
            for leb128 in re.findall(rb"[\x80-\xff]*[\0-\x7f]", self.output[: self.size].tobytes())
        ]
        return np.bincount(np.cumsum(numbers[::2]) >> 4, numbers[1::2], 1 << 16)


def count_top_halves(values: Array) -> Array:
    """np.bincount of the top 16 bits of f32s: in parts, whose copy as indexes stays in the cache."""
    counts = np.zeros(1 << 16, np.intp)
    for part in np.split(values.reshape(-1).view(np.uint16)[1::2], 32):
        counts += np.bincount(part, minlength=1 << 16)
    return counts


GROUPS = Work(blocks=(1, 32), storage="i4", scheme="symmetric", scale_dtype="f16")
SEARCH = replace(GROUPS, scale_dtype="f32", mse=True)


def median_seconds(calls: list[Call], rounds: int) -> list[float]:
    """Processor time. The calls take turns; each runs twice, so none pays for the last one's cache."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, samples in zip(calls, seconds, strict=True):
            call()
            start = time.thread_time()
            call()
            samples.append(time.thread_time() - start)
    return [statistics.median(samples) for samples in seconds]
