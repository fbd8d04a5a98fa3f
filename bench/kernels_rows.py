"""Times libquantd's kernels beside their fastest peers, on one thread, and prints a Markdown table.

QUANTD_BENCH_GGML names a prefix that holds llama.cpp's libraries. Without it, row K7 has no peer.
Without g++, which torch.compile needs, row K9 has none.
"""

import argparse
import ctypes
import importlib
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnxruntime
from kernels_jobs import (
    BENCH,
    CODES,
    DEQUANTIZE,
    FAKE_QUANTIZE,
    GROUPS,
    QUANTIZE,
    SEARCH,
    SIDE,
    Array,
    Call,
    Job,
    Observation,
    Work,
    buffer,
    count_top_halves,
    load_shim,
    median_seconds,
)
from kernels_sweep import sweep
from onnx import TensorProto, helper, numpy_helper
from table import print_head, print_row, require

NEAR_THE_LIMIT = 0.9  # no target asks for more than this share of the speed of moving the bytes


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
    shape = () if job.work.blocks == (0, 0) else (SIDE, -1) if job.work.blocks == (1, 32) else (-1,)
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


def torch_on_one_thread() -> ModuleType:
    """Imported this late because it reads ATEN_CPU_CAPABILITY as it loads."""
    torch = importlib.import_module("torch")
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


def errors_beside(job: Job, theirs: Array) -> list[float]:
    """The root mean square errors of quantd's 4-bit blocks of 32, and of a peer's dequantized values."""
    job()
    codes = np.stack([job.output << 4, job.output], axis=1).view(CODES[job.work.storage]) >> 4
    ours = (codes.reshape(-1, 32).astype(np.float32) - job.zero_points[:, None]) * job.scales[:, None]
    return [float(np.mean((values.ravel() - job.input) ** 2)) ** 0.5 for values in (ours, theirs)]


def torch_grid(job: Job) -> Call | None:
    """Twenty scales, from minmax's down to 81% of it. The loop is unrolled, and compiled into one kernel."""
    if not shutil.which("g++"):
        return None
    torch = torch_on_one_thread()
    blocks = torch.from_numpy(job.input).view(-1, 32)

    def search() -> tuple[Any, Any]:
        best = widest = blocks.abs().amax(1, keepdim=True) / 7.5
        least = torch.full_like(widest, torch.inf)
        for point in range(20):
            scales = widest * (1 - point / 100)
            errors = ((blocks / scales).round().clamp(-8, 7) * scales - blocks).square().sum(1, keepdim=True)
            best, least = torch.where(errors < least, scales, best), torch.minimum(errors, least)
        return (blocks / best).round().clamp(-8, 7).to(torch.int8), best

    run: Callable[[], tuple[Any, Any]] = torch.compile(search)
    codes, scales = run()
    errors = errors_beside(job, (codes * scales).numpy())
    require(errors[0] <= errors[1] < 0.15, f"the errors of quantd and the grid are {errors}")
    return run


def ggml(job: Job) -> Call | None:
    """ggml has its own rule for scales, so the two are checked by how near they come to the input."""
    if "QUANTD_BENCH_GGML" not in os.environ:
        return None
    library = ctypes.CDLL(f"{os.environ['QUANTD_BENCH_GGML']}/lib/libggml-base.so")
    name = "q4_0" if job.work.scheme == "symmetric" else "q4_1"
    blocks, theirs = buffer(job.count, np.uint8), buffer(job.count, np.float32)
    count = ctypes.c_int64(job.count)
    run = partial(library[f"quantize_row_{name}_ref"], job.input.ctypes, blocks.ctypes, count)
    run()
    library[f"dequantize_row_{name}"](blocks.ctypes, theirs.ctypes, count)
    errors = errors_beside(job, theirs)
    require(errors[0] < 1.15 * errors[1] < 0.15, f"the errors of quantd and {name} are {errors}")
    return run


def bincount(job: Job) -> Call:
    """Zeros have no bin in a summary."""
    assert isinstance(job, Observation)
    job()
    theirs = count_top_halves(job.input)
    theirs[[0, 1 << 15]] = 0
    require(np.array_equal(job.top_half_counts(), theirs), "quantd and np.bincount differ")
    return partial(count_top_halves, job.input)


@dataclass(frozen=True)
class Row:
    name: str
    text: str
    work: Work
    peer_name: str
    peer: Callable[[Job], Call | None]
    target: float | None  # None: ahead of the peer, and at the limit
    kind: type[Job] = Job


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
    Row("K9", "mse, i4 blocks of 32", SEARCH, "a grid under torch.compile", torch_grid, 30),
    Row("K10", "observe Gaussian data", Work(), "np.bincount", bincount, 3, Observation),
    Row("K10", "observe ReLU data", Work(relu=True), "np.bincount", bincount, 3, Observation),
)


def verdict(row: Row, ratio: float, ours: float, movers: tuple[float, float], is_capped: bool) -> str:
    if is_capped and ratio < 1 and row.peer is onnx_runtime:
        return "behind a peer that is not held to it"
    if row.target is not None and ratio >= row.target:
        return "met"
    if ours < NEAR_THE_LIMIT * movers[0] or (row.target is None and ratio <= 1):
        return "missed"
    return "met, at the limit" if ours >= NEAR_THE_LIMIT * max(movers) else "met, at one stream's limit only"


def compare(shim: ctypes.CDLL, rounds: int, is_capped: bool, names: list[str]) -> None:
    print_head("row", "work", "quantd", "moved in 1 stream", "in 4", "peer", "ratio", "target", "verdict")
    for listed in (row for row in ROWS if row.name in names or not names):
        row = replace(listed, target=1) if is_capped else listed
        job = row.kind(shim, row.work)
        peer = row.peer(job)
        moves = [partial(job.move, streams, bypass) for streams in (1, 4) for bypass in (False, True)]
        calls: list[Call] = [job, *moves, *([peer] if peer else [])]
        ours, *others = (job.count / seconds / 1e9 for seconds in median_seconds(calls, rounds))
        movers, theirs = (max(others[:2]), max(others[2:4])), others[4:]
        target = "ahead, at the limit" if row.target is None else f"{row.target}x"
        start = (row.name, row.text, f"{ours:.2f}", *(f"{mover:.2f}" for mover in movers))
        if theirs:
            ratio = ours / theirs[0]
            print_row(
                *start,
                f"{row.peer_name} {theirs[0]:.3g}",
                f"{ratio:.2f}x",
                target,
                verdict(row, ratio, ours, movers, is_capped),
            )
        else:
            print_row(*start, f"{row.peer_name} cannot run here", "", target, "not run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--build", type=Path, default=BENCH.parent / "build", help="the folder of libquantd.so"
    )
    parser.add_argument(
        "--isa", choices=["avx2"], help="hold quantd and torch to it; ONNX Runtime has no such switch"
    )
    parser.add_argument(
        "--sweep",
        type=int,
        nargs="?",
        const=400,
        metavar="JOBS",
        help="look for cliffs among so many other jobs",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    parser.add_argument("--rounds", type=int, default=15, help="timed runs of each contestant")
    parser.add_argument("rows", nargs="*", help="such as K1 K7; default: all")
    arguments = parser.parse_args()
    if arguments.isa:
        os.environ["ATEN_CPU_CAPABILITY"] = arguments.isa
    shim, isa = load_shim(arguments.build.resolve(), arguments.isa)
    if arguments.sweep is not None:
        print(f"Kernels ({isa}), one thread: bytes read and written, best of 3 runs.\n")
        sweep(shim, arguments.sweep, arguments.seed)
    else:
        print(f"Kernels ({isa}), {SIDE}x{SIDE} f32, one thread: billions of elements a second, ", end="")
        print(f"medians of {arguments.rounds} runs.\n")
        compare(shim, arguments.rounds, arguments.isa is not None, arguments.rows)


if __name__ == "__main__":
    main()
