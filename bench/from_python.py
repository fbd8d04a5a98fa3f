"""Times calls from the Python client beside the fastest peer in the caller's own process: row S5.

Row S4 is a bare request on tensors in shared memory, beside the kernel alone.

The daemon has one worker, and each call includes making the arrays that it returns. K7 and K10 take ordinary
arrays to a Unix socket: with the default client, which copies them into shared memory; with that copy held
to one thread; and with every byte sent. K3, K6 and K8 take arrays from `client.empty`.
QUANTD_BENCH_GGML names a prefix that holds llama.cpp's libraries. Without it, K7 is left out.
"""

import argparse
import ctypes
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import quantd
from kernels_jobs import FAKE_QUANTIZE, GROUPS, Array, Call, Job, Work, count_top_halves, load_shim
from kernels_rows import ROWS, ggml
from servers import BENCH, Client, Request, Server, serve
from servers import quantd as daemon_command
from table import in_turns, print_faster, print_within, require, seconds

TARGET = 1.5
DEFAULT = "Unix socket"
Ways = dict[str, Callable[[], Any]]


def compare(row: str, rounds: int, ours: Ways, peers: dict[str, Call]) -> None:
    medians = in_turns(rounds, *(partial(seconds, call) for call in (*ours.values(), *peers.values())))
    theirs, peer = min(zip(medians[len(ours) :], peers, strict=True))
    for way, mine in zip(ours, medians, strict=False):
        print_faster(f"S5 {row}, {way}", mine, peer, theirs, TARGET)


def each_way(clients: dict[str, quantd.Client], call: Callable[[quantd.Client], Any]) -> Ways:
    ways: Ways = {way: partial(call, client) for way, client in clients.items()}

    def on_one_thread() -> object:
        with mock.patch("quantd._copy.MOST_THREADS", 1):
            return ways[DEFAULT]()

    return ways | {"copied on one thread": on_one_thread}


def four_bit_blocks(clients: dict[str, quantd.Client], rounds: int, job: Job) -> None:
    if not (theirs := ggml(job)):  # which checks the job's output against ggml's
        return
    scheme = quantd.Scheme("i4", symmetric=True, block_size=32, scale_dtype="f16")  # as Q4_0 is
    values = job.input.reshape(job.work.shape)
    ours = each_way(clients, lambda client: client.quantize(values, scheme=scheme, packed=True))
    for call in ours.values():
        require(call().data.tobytes() == job.output.tobytes(), "the client and the kernel differ on K7")
    compare("K7", rounds, ours, {"ggml Q4_0": theirs})


def observing(clients: dict[str, quantd.Client], rounds: int, kind: str, values: Array) -> None:
    theirs = partial(count_top_halves, values)
    ours = each_way(clients, lambda client: client.observe(kind, {"x": values}))
    counts = theirs()
    for call in ours.values():
        (summary,) = call().tensors
        expected = counts.sum(), counts[0] + counts[1 << 15], values.max()
        require((summary.count, summary.zeros, summary.max) == expected, f"the counts of {kind} data differ")
    compare(f"K10, {kind} data", rounds, ours, {"np.bincount": theirs})


def in_shared_memory(client: quantd.Client, rounds: int, shim: ctypes.CDLL, name: str) -> None:
    rows = [row for row in ROWS if row.name == name]
    job = Job(shim, work := rows[0].work)
    peers = {row.peer_name: peer for row in rows if (peer := row.peer(job))}  # each fills the job's output
    values = client.empty(work.shape)
    values[:] = job.input.reshape(work.shape)
    params = {"storage": work.storage, "scales": job.scales, "axis": 1 if work.blocks[1] else None}
    if not work.storage.startswith("f"):
        params["zero_points"] = job.zero_points
    method = client.fake_quantize if work.direction == FAKE_QUANTIZE else client.quantize
    ours = partial(method, values, params=params)
    require(ours().data.tobytes() == job.output.tobytes(), f"the client and its peer differ on {name}")
    compare(name, rounds, {"in shared memory": ours}, peers)


def beside_the_kernel(client: quantd.Client, server: Server, rounds: int, job: Job) -> None:
    values, codes = client.empty(job.count), client.empty(job.count, np.uint8)
    values[:] = job.input
    tensor: dict[str, object] = {"dtype": "f32", "shape": job.work.shape}
    for field, array in {"shared": values, "output": codes}.items():
        span = client._pool.find(array.ctypes.data, array.nbytes)
        assert span
        tensor[field] = {"region": span.region.id, "offset": span.offset, "size": span.size}
    params = {"scales": job.scales.tolist(), "zero_points": job.zero_points.tolist()}
    request = Request(
        "/v1/quantize", "application/json", json.dumps({"tensors": [tensor], "params": params}).encode()
    )
    ours, kernel = in_turns(rounds, partial(Client(server.unix).seconds, request), partial(seconds, job))
    require(np.array_equal(codes, job.output), "the daemon and the kernel differ")
    print_within("S4 in shared memory", ours, "the kernel alone", kernel, 1.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build", help="the folder of quantd")
    parser.add_argument("--rounds", type=int, default=25, help="timed turns of each contestant")
    arguments = parser.parse_args()
    shim, _ = load_shim(arguments.build.resolve(), None)
    with serve(*daemon_command(arguments.build.resolve()), "--workers", "1") as server:
        client = quantd.Client(url := f"unix:{server.unix}")
        clients = {DEFAULT: client, "with shared_memory=0": quantd.Client(url, shared_memory=0)}
        beside_the_kernel(client, server, arguments.rounds, Job(shim, Work()))
        job = Job(shim, GROUPS)
        four_bit_blocks(clients, arguments.rounds, job)
        observing(clients, arguments.rounds, "Gaussian", job.input)
        observing(clients, arguments.rounds, "ReLU", np.maximum(job.input, 0))
        for name in ("K3", "K6", "K8"):
            in_shared_memory(client, arguments.rounds, shim, name)


if __name__ == "__main__":
    main()
