"""Times libquantd's kernels beside their fastest peers, on one thread, and prints a Markdown table.

QUANTD_BENCH_GGML names a prefix that holds llama.cpp's libraries. Without it, row K7 has no peer.
"""

import argparse
import ctypes
import math
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

Array = np.ndarray[Any, Any]
Call = Callable[[], object]

BENCH = Path(__file__).resolve().parent
SIDE = 4096
QUANTIZE, DEQUANTIZE, FAKE_QUANTIZE = range(3)
REALS = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
CODES = {"i8": np.int8, "u8": np.uint8, "i4": np.int8, "u4": np.uint8, "i2": np.int8, "i16": np.int16}
CODES |= {"f8E4M3FN": np.uint8, "f8E5M2": np.uint8}
NEAR_THE_LIMIT = 0.9  # no target asks for more than this share of the speed of moving the bytes
CLIFF = 3


def buffer(count: int, dtype: Any) -> Array:
    """Every contestant's memory comes from here, so all get the same alignment and page size."""
    huge_page = 2 << 20
    size = count * np.dtype(dtype).itemsize
    memory = mmap.mmap(-1, size + 2 * huge_page, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    start = -whole.ctypes.data % huge_page
    return whole[start : start + size].view(dtype)


def filled(values: Array, dtype: Any) -> Array:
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


def load_shim(build: Path, isa: str | None, folder: str) -> tuple[ctypes.CDLL, str]:
    library = ctypes.CDLL(str(build / "libquantd.so"))
    library.qd_isa.restype = ctypes.c_char_p
    flags = {b"avx512": ["-mavx512f"], b"avx2": ["-mavx2"]}.get(library.qd_isa(), [])
    command = [
        "cc",
        "-O3",
        "-shared",
        "-fPIC",
        *flags,
        f"-I{BENCH.parent}/include",
        f"{BENCH}/kernels_shim.c",
    ]
    subprocess.run([*command, f"{build}/libquantd.so", "-o", f"{folder}/shim.so"], check=True)
    shim = ctypes.CDLL(f"{folder}/shim.so")
    shim.move_bytes.argtypes = [ctypes.c_void_p, ctypes.c_size_t] * 2 + [ctypes.c_bool]
    if isa:
        shim.cap_isa(isa.encode())
    return shim, library.qd_isa().decode()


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


class Job:
    """A piece of work with its memory. Calling it runs quantd."""

    def __init__(self, shim: ctypes.CDLL, work: Work) -> None:
        random = np.random.default_rng(0)
        self.shim, self.work, self.count = shim, work, math.prod(work.shape)
        bits = 8 if work.storage.startswith("f") else int(work.storage[1:])
        code_bytes = (self.count * bits + 7) // 8
        if work.direction == DEQUANTIZE:
            self.input = filled(random.integers(0, 256, code_bytes, np.uint8) & 0xBF, np.uint8)  # no NaN
        else:
            self.input = filled(random.standard_normal(self.count, np.float32), REALS[work.real])
        reals_out = work.direction != QUANTIZE
        self.output = buffer(self.count, REALS[work.real]) if reals_out else buffer(code_bytes, np.uint8)
        blocks = math.prod(
            -(-size // (block or size)) for size, block in zip(work.shape, work.blocks, strict=True)
        )
        self.scales = filled(random.uniform(8, 16, blocks) / 2**bits, REALS[work.scale_dtype])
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

    def __call__(self) -> None:
        self.shim.run_job(ctypes.byref(self.flat))

    def move(self, bypass_cache: bool) -> None:
        source, target = self.input, self.output
        self.shim.move_bytes(
            source.ctypes.data, source.nbytes, target.ctypes.data, target.nbytes, bypass_cache
        )

    def bytes_moved(self) -> int:
        return sum(array.nbytes for array in (self.input, self.output, self.scales, self.zero_points))


def require(condition: object, message: str) -> None:
    if not condition:
        sys.exit(message)


def with_equal_output(job: Job, peer: Call) -> Call:
    job()
    ours = job.output.tobytes()
    job.output[:] = 0
    peer()
    require(job.output.tobytes() == ours, f"quantd and its peer differ on {job.work}")
    return peer


def onnx_operator(job: Job, operator: str, source: Array, target: Array) -> Call:
    attributes: dict[tuple[int, ...], dict[str, Any]] = {
        (0, 0): {},
        (1, 0): {"axis": 0},
        (0, 1): {"axis": 1},
        (1, 32): {"axis": 1, "block_size": 32},
    }
    shape = {(0, 0): (), (1, 32): (SIDE, -1)}.get(job.work.blocks, (-1,))
    types = [
        TensorProto.FLOAT if array.dtype == np.float32 else TensorProto.INT8 for array in (source, target)
    ]
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", "s", "z"], ["y"], **attributes[job.work.blocks])],
        operator,
        [helper.make_tensor_value_info("x", types[0], job.work.shape)],
        [helper.make_tensor_value_info("y", types[1], job.work.shape)],
        [
            numpy_helper.from_array(a.reshape(shape), name)
            for name, a in (("s", job.scales), ("z", job.zero_points))
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, types[0], job.work.shape, source.ctypes.data)
    binding.bind_output("y", "cpu", 0, types[1], job.work.shape, target.ctypes.data)
    return lambda: (session.run_with_iobinding(binding), source, target)


def onnx_runtime(job: Job) -> Call:
    if job.work.direction != FAKE_QUANTIZE:
        operator = "QuantizeLinear" if job.work.direction == QUANTIZE else "DequantizeLinear"
        return with_equal_output(job, onnx_operator(job, operator, job.input, job.output))
    codes = buffer(job.count, np.int8)
    there = onnx_operator(job, "QuantizeLinear", job.input, codes)
    back = onnx_operator(job, "DequantizeLinear", codes, job.output)
    return with_equal_output(job, lambda: (there(), back()))


def torch_on_one_thread() -> Any:
    import torch  # noqa: PLC0415 (it reads ATEN_CPU_CAPABILITY as it loads)

    torch.set_num_threads(1)
    return torch


def torch_rows(job: Job) -> Call:
    """In place on 32 rows at a time, which stay in the cache."""
    torch = torch_on_one_thread()
    scales, zero_points = torch.from_numpy(job.scales), torch.from_numpy(job.zero_points).float()
    sources = torch.from_numpy(job.input).view(SIDE, SIDE).split(32)
    targets = torch.from_numpy(job.output).view(torch.int8).view(SIDE, SIDE).split(32)
    scratch = torch.from_numpy(buffer(32 * SIDE, np.float32)).view(32, SIDE)

    def run() -> None:
        for source, target in zip(sources, targets, strict=True):
            target.copy_(torch.div(source, scales, out=scratch).round_().add_(zero_points).clamp_(-128, 127))

    return with_equal_output(job, run)


def torch_cast(job: Job) -> Call:
    """A cast has no scale, so quantd divides by 1."""
    torch = torch_on_one_thread()
    job.scales[:] = 1
    source, target = torch.from_numpy(job.input), torch.from_numpy(job.output).view(torch.float8_e4m3fn)
    return with_equal_output(job, lambda: target.copy_(source))


def ggml(job: Job) -> Call | None:
    """ggml picks its scales by a rule of its own, so the two are checked by how near they come to the input."""
    if "QUANTD_BENCH_GGML" not in os.environ:
        return None
    library = ctypes.CDLL(f"{os.environ['QUANTD_BENCH_GGML']}/lib/libggml-base.so")
    name = "q4_0" if job.work.scheme == "symmetric" else "q4_1"
    blocks, theirs = buffer(job.count, np.uint8), buffer(job.count, np.float32)
    count = ctypes.c_int64(job.count)
    run = partial(library[f"quantize_row_{name}_ref"], job.input.ctypes, blocks.ctypes, count)
    run()
    library[f"dequantize_row_{name}"](blocks.ctypes, theirs.ctypes, count)
    job()
    codes = np.stack([job.output << 4, job.output], axis=1).view(CODES[job.work.storage]) >> 4
    ours = (codes.reshape(-1, 32).astype(np.float32) - job.zero_points[:, None]) * job.scales[:, None]
    errors = [float(np.std(values.ravel() - job.input)) for values in (ours, theirs)]
    require(errors[0] < 1.15 * errors[1] < 0.15, f"the errors of quantd and {name} are {errors}")
    return run


@dataclass(frozen=True)
class Row:
    name: str
    text: str
    work: Work
    peer_name: str
    peer: Callable[[Job], Call | None]
    target: float | None  # None: ahead of the peer, and at the limit


GROUPS = Work(blocks=(1, 32), storage="i4", scheme="symmetric", scale_dtype="f16")
ROWS = (
    Row("K1", "i8, per-tensor", Work(), "ONNX Runtime", onnx_runtime, None),
    Row("K2", "i8, first axis", Work(blocks=(1, 0)), "ONNX Runtime", onnx_runtime, None),
    Row("K3", "i8, last axis", Work(blocks=(0, 1)), "torch", torch_rows, 3),
    Row("K3", "the same", Work(blocks=(0, 1)), "ONNX Runtime", onnx_runtime, 3),
    Row("K4", "i8, blocks of 32", Work(blocks=(1, 32)), "ONNX Runtime", onnx_runtime, 1.4),
    Row("K5", "dequantize i8", Work(direction=DEQUANTIZE), "ONNX Runtime", onnx_runtime, 1.4),
    Row("K6", "fake-quantize", Work(direction=FAKE_QUANTIZE), "ONNX Runtime", onnx_runtime, 1.7),
    Row("K7", "i4 blocks of 32, symmetric scheme", GROUPS, "ggml Q4_0", ggml, 6),
    Row(
        "K7",
        "u4 blocks of 32, asymmetric scheme",
        replace(GROUPS, storage="u4", scheme="asymmetric"),
        "ggml Q4_1",
        ggml,
        4,
    ),
    Row("K8", "f8E4M3FN", Work(storage="f8E4M3FN"), "torch", torch_cast, 2),
)


def median_seconds(calls: list[Call], rounds: int) -> list[float]:
    """Processor time. The calls take turns; each runs twice, so none pays for what the last left in the cache."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, samples in zip(calls, seconds, strict=True):
            call()
            start = time.thread_time()
            call()
            samples.append(time.thread_time() - start)
    return [statistics.median(samples) for samples in seconds]


def verdict(row: Row, ratio: float, share: float, is_capped: bool) -> str:
    if is_capped and ratio < 1 and row.peer is onnx_runtime:
        return "behind a peer that is not held to it"
    if row.target is None:
        return "met" if ratio > 1 and share >= NEAR_THE_LIMIT else "MISSED"
    if ratio >= row.target:
        return "met"
    return "met, at the limit" if share >= NEAR_THE_LIMIT else "MISSED"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def compare(shim: ctypes.CDLL, rounds: int, is_capped: bool) -> None:
    print_head("row", "work", "quantd", "moving the bytes", "peer", "ratio", "target", "verdict")
    for listed in ROWS:
        row = replace(listed, target=1) if is_capped else listed
        job = Job(shim, row.work)
        peer = row.peer(job)
        calls: list[Call] = [
            job,
            partial(job.move, False),
            partial(job.move, True),
            *([peer] if peer else []),
        ]
        ours, cached, bypassed, *theirs = (
            job.count / seconds / 1e9 for seconds in median_seconds(calls, rounds)
        )
        limit = max(cached, bypassed)
        target = "ahead, at the limit" if row.target is None else f"{row.target}x"
        start = (row.name, row.text, f"{ours:.2f}", f"{limit:.2f}")
        if theirs:
            ratio = ours / theirs[0]
            print_row(
                *start,
                f"{row.peer_name} {theirs[0]:.2f}",
                f"{ratio:.2f}x",
                target,
                verdict(row, ratio, ours / limit, is_capped),
            )
        else:
            print_row(*start, f"{row.peer_name} is not installed", "", target, "not run")


def variants() -> Iterator[tuple[str, Work]]:
    """Work that must stay near a row's speed, with the name of that row."""
    count = SIDE * SIDE
    layouts = [
        ((SIDE, SIDE), blocks)
        for blocks in ((0, 0), (1, 0), (0, 1), (1, 16), (1, 128), (128, 128), (32, 1), (1, 2))
    ]
    layouts += [((count // 3, 3), blocks) for blocks in ((0, 1), (1, 0), (32, 1))]
    layouts += [((count // width, width), (1, 32)) for width in (40, 100, 4100)]
    layouts += [((count // 20, 20), (32, 1)), ((SIDE, 4097), (1, 0)), ((SIDE, 4100), (1, 20))]
    layouts += [((SIDE, 4100), (128, 128)), ((512, 32768), (0, 1)), ((count // 600, 600), (0, 1))]
    layouts += [((1336, 256, 7, 7), (0, 1, 0, 0)), ((7282, 256, 3, 3), (0, 1, 0, 0))]
    for shape, blocks in layouts:
        yield "K4", Work(shape, blocks)
        if math.prod(block or size for size, block in zip(shape, blocks, strict=True)) >= 16:
            yield "K7", Work(shape, blocks, scheme="asymmetric")
    changes: list[dict[str, Any]] = [{"real": "f16"}, {"real": "bf16"}]
    changes += [{"storage": storage} for storage in ("i16", "i4", "i2", "f8E4M3FN", "f8E5M2")]
    changes += [{"real": "bf16", "storage": storage} for storage in ("i4", "f8E4M3FN")]
    for name, work in (("K1", Work()), ("K5", ROWS[5].work), ("K6", ROWS[6].work), ("K7", GROUPS)):
        profiles = [] if work.direction == DEQUANTIZE else [{"profile": "torch"}, {"profile": "tflite"}]
        for change in changes + profiles:
            if replace(work, **change) != work:
                yield name, replace(work, **change)


def describe(work: Work) -> str:
    direction = ("quantize", "dequantize", "fake-quantize")[work.direction]
    scheme = f", {work.scheme} scheme" if work.scheme else ""
    return f"{direction} {work.real} {list(work.shape)} in {list(work.blocks)}, {work.storage}, {work.profile}{scheme}"


def sweep(shim: ctypes.CDLL, rounds: int) -> None:
    print_head("work", "GB/s", "nearest row", "its GB/s", "slower by", "verdict")
    nearest = {row.name: Job(shim, row.work) for row in ROWS if row.name in ("K1", "K4", "K5", "K6")}
    nearest["K7"] = Job(shim, GROUPS)
    for name, work in variants():
        jobs = [Job(shim, work), nearest[name]]
        seconds = median_seconds(list(jobs), rounds)
        ours, row = (job.bytes_moved() / taken / 1e9 for job, taken in zip(jobs, seconds, strict=True))
        print_row(
            describe(work),
            f"{ours:.1f}",
            name,
            f"{row:.1f}",
            f"{row / ours:.2f}x",
            "met" if row / ours <= CLIFF else "MISSED",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--build", type=Path, default=BENCH.parent / "build", help="the folder of libquantd.so"
    )
    parser.add_argument(
        "--isa", choices=["avx2"], help="hold quantd and torch to it; ONNX Runtime has no such switch"
    )
    parser.add_argument(
        "--sweep", action="store_true", help="look for cliffs among other dtypes, layouts and profiles"
    )
    parser.add_argument("--rounds", type=int, default=15, help="timed runs of each contestant")
    arguments = parser.parse_args()
    if arguments.isa:
        os.environ["ATEN_CPU_CAPABILITY"] = arguments.isa
    with tempfile.TemporaryDirectory() as folder:
        shim, isa = load_shim(arguments.build.resolve(), arguments.isa, folder)
    if arguments.sweep:
        print(f"Kernels ({isa}), one thread: bytes read and written, medians of {arguments.rounds} runs.\n")
        sweep(shim, arguments.rounds)
    else:
        print(f"Kernels ({isa}), {SIDE}x{SIDE} f32, one thread: billions of elements a second, ", end="")
        print(f"medians of {arguments.rounds} runs.\n")
        compare(shim, arguments.rounds, arguments.isa is not None)


if __name__ == "__main__":
    main()
