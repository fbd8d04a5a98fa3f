"""Times calls from the Python client beside the fastest peer in the caller's own process: row S5.

Each call goes over a Unix socket to a daemon with one worker, and includes making the arrays that it returns.
QUANTD_BENCH_GGML names a prefix that holds llama.cpp's libraries. Without it, K7 is left out.
"""

import argparse
import ctypes
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import quantd
from kernels_jobs import count_top_halves
from servers import BENCH, serve
from servers import quantd as daemon_command

from service import LARGE, in_turns, print_row

Call = Callable[[], object]
TARGET = 1.5
GAUSSIAN = np.random.default_rng(0).standard_normal(LARGE, np.float32)


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compare(row: str, rounds: int, ours: Call, peer: str, theirs: Call) -> None:
    mine, other = in_turns(rounds, partial(seconds, ours), partial(seconds, theirs))
    figures = f"{mine * 1e3:.1f} ms", f"{peer}, {other * 1e3:.1f} ms"
    print_row(f"S5 {row}", *figures, other / mine, f"{TARGET}x", other >= TARGET * mine)


def four_bit_blocks(client: quantd.Client, rounds: int) -> None:
    library = ctypes.CDLL(f"{os.environ['QUANTD_BENCH_GGML']}/lib/libggml-base.so")
    blocks, restored = np.zeros(GAUSSIAN.size, np.uint8), np.zeros_like(GAUSSIAN)
    count = ctypes.c_int64(GAUSSIAN.size)
    theirs = partial(library.quantize_row_q4_0_ref, GAUSSIAN.ctypes, blocks.ctypes, count)
    scheme = quantd.Scheme("i4", symmetric=True, block_size=32, scale_dtype="f16")  # as Q4_0 is

    def ours() -> quantd.Quantized[np.typing.NDArray[np.float32]]:
        return client.quantize(GAUSSIAN, scheme=scheme, packed=True)

    theirs()
    library.dequantize_row_q4_0(blocks.ctypes, restored.ctypes, count)
    errors = [float(np.std(values - GAUSSIAN)) for values in (client.dequantize(ours()), restored)]
    if not errors[0] < 1.15 * errors[1] < 0.15:
        sys.exit(f"the errors of quantd and Q4_0 are {errors}")
    compare("K7, 4-bit blocks of 32", rounds, ours, "ggml Q4_0", theirs)


def observing(client: quantd.Client, rounds: int, kind: str, values: np.typing.NDArray[np.float32]) -> None:
    theirs = partial(count_top_halves, values)
    ours = partial(client.observe, kind, {"x": values})
    (summary,), counts = ours().tensors, theirs()
    if (summary.count, summary.zeros, summary.max) != (
        counts.sum(),
        counts[0] + counts[1 << 15],
        values.max(),
    ):
        sys.exit(f"quantd and np.bincount differ on {kind} data")
    compare(f"K10, observe {kind} data, stored", rounds, ours, "np.bincount", theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build", help="the folder of quantd")
    parser.add_argument("--rounds", type=int, default=25, help="timed turns of each contestant")
    arguments = parser.parse_args()
    with serve(*daemon_command(arguments.build.resolve()), "--workers", "1") as server:
        client = quantd.Client(f"unix:{server.unix}")
        if "QUANTD_BENCH_GGML" in os.environ:
            four_bit_blocks(client, arguments.rounds)
        observing(client, arguments.rounds, "Gaussian", GAUSSIAN)
        observing(client, arguments.rounds, "ReLU", np.maximum(GAUSSIAN, 0))


if __name__ == "__main__":
    main()
