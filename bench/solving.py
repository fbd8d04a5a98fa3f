"""Times Solve on one summary beside ONNX Runtime's entropy calibrator: row S8.

quantd's time is that of a whole request, which reads the summary from the store. The peer's is that of the
search alone, in a histogram that it has already made. That has 2,048 bins, as quantd's has: the peer's
default of 128 leaves it one threshold to try.
"""

import argparse
import contextlib
import io
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from onnxruntime.quantization.calibrate import HistogramCollector
from servers import BENCH, Client, Request, quantd, serve
from table import in_turns, print_faster

TARGET = 100
METHODS = ["percentile", "entropy", "mse"]
VALUES = np.random.default_rng(0).standard_normal((4096, 4096), np.float32)


def check_range(who: str, low: float, high: float) -> None:
    if not VALUES.min() <= low < -3 < 3 < high <= VALUES.max():
        raise RuntimeError(f"{who} chose the range from {low} to {high} for Gaussian data")


def calibrator() -> Callable[[], float]:
    collector = HistogramCollector("entropy", False, 2048, 128, 99.999, "same")
    with contextlib.redirect_stdout(io.StringIO()):
        collector.collect({"x": [VALUES]})

    def seconds() -> float:
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            ranges = collector.compute_collection_result()
        taken = time.perf_counter() - start
        check_range("ONNX Runtime", *ranges["x"][:2])
        return taken

    return seconds


def solver(client: Client, method: str) -> Callable[[], float]:
    body = json.dumps({"scheme": {"storage": "i8", "method": method}}).encode()
    request = Request("/v1/calibrations/c/solve", "application/json", body)
    [solved] = json.loads(bytes(client.call(request)))["tensors"]
    check_range(method, solved["min"], solved["max"])
    return partial(client.seconds, request)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build", help="the folder of quantd")
    parser.add_argument("--rounds", type=int, default=9, help="timed turns of each contestant")
    arguments = parser.parse_args()
    peer = calibrator()
    with serve(*quantd(arguments.build.resolve()), "--workers", "1") as daemon:
        client = Client(daemon.unix)
        path = f"/v1/calibrations/c/observe?name=x&dtype=f32&shape={VALUES.size}"
        client.call(Request(path, "application/octet-stream", VALUES.tobytes()))
        theirs, *times = in_turns(arguments.rounds, peer, *(solver(client, method) for method in METHODS))
    for method, ours in zip(METHODS, times, strict=True):
        print_faster(f"S8 solve by {method}", ours, "ONNX Runtime's entropy calibrator", theirs, TARGET)


if __name__ == "__main__":
    main()
