"""Times the calls that a shared database bounds, and prints a Markdown table.

Clients are spread over the replicas, and each waits for one answer before its next call. Afterwards the
store must hold exactly the writes that were answered.
"""

import argparse
import contextlib
import itertools
import json
import resource
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from servers import BENCH, Client, Request, Server, quantd, serve

TENSORS, VALUES = 100, 1 << 20
MANY, RANKS = 48, 1000
RUN = uuid.uuid4().hex[:8]  # so that it touches nothing else in the database


def rpc(operation: str, **fields: object) -> Request:
    return Request(f"/quantd.v1.Quantd/{operation}", "application/json", json.dumps(fields).encode())


def put(model: str, scale: int) -> Request:
    entries = [{"name": f"t{index}", "params": [{"affine_params": {"scale": 1}}]} for index in range(TENSORS)]
    entries[0]["params"] = [{"affine_params": {"scale": scale}}]
    return rpc("PutModel", model=model, document={"entries": entries})


def always(request: Request) -> Callable[[int, int], Request]:
    return lambda _number, _turn: request


@dataclass(frozen=True)
class Bench:
    replicas: list[Server]
    seconds: float

    def call(self, request: Request) -> bytes:
        return bytes(Client(self.replicas[0].tcp).call(request))

    def measure(self, row: str, clients: int, request: Callable[[int, int], Request]) -> list[int]:
        """`request` takes a client's number and its turn. Gives how many calls each made."""

        def repeat(number: int) -> int:
            client = Client(self.replicas[number % len(self.replicas)].tcp)
            for turn in itertools.count(1):
                client.call(request(number, turn))
                if time.perf_counter() > start + self.seconds:
                    break
            return turn

        with ThreadPoolExecutor(clients) as pool:
            start = time.perf_counter()
            counts = list(pool.map(repeat, range(clients)))
        print(f"| {row} | {clients:,} | {sum(counts) / (time.perf_counter() - start):,.0f} |", flush=True)
        return counts


def models(bench: Bench, clients: int) -> None:
    names = [f"{RUN}-{clients}-{number}" for number in range(clients)]
    bodies = [(put(name, 1), put(name, 2)) for name in names]
    counts = bench.measure("New versions", clients, lambda number, turn: bodies[number][turn % 2])
    bench.call(rpc("SetLabel", model=names[0], label="prod", version=1))
    for row, suffix in [("Resolves by label", "prod"), ("Resolves by number", "1")]:
        bench.measure(row, clients, always(rpc("Resolve", model=f"{names[0]}@{suffix}", names=["t0"])))
    for name, count in zip(names, counts, strict=True):
        bench.call(rpc("DeleteModel", model=name, if_version=count))


def make_summaries(bench: Bench) -> bytes:
    values = np.random.default_rng(0).standard_normal(VALUES, np.float32).tobytes()
    for index in range(TENSORS):
        path = f"/v1/calibrations/{RUN}/observe?name=t{index}&dtype=f32&shape={VALUES}"
        bench.call(Request(path, "application/octet-stream", values))
    name = b"\x0a" + bytes([len(RUN)]) + RUN.encode()  # as field 1
    summaries = bench.call(Request("/quantd.v1.Quantd/GetCalibration", "application/proto", name))
    bench.call(rpc("DeleteCalibration", calibration=RUN))
    return summaries


def batches(bench: Bench, summaries: bytes, clients: int, calibrations: int) -> None:
    def merge(number: int, turn: int) -> Request:
        path = f"/v1/calibrations/{RUN}-{number % calibrations}/merge?batch_id={number}-{turn}"
        return Request(path, "application/proto", summaries)

    row = f"Batches into {'one calibration' if calibrations == 1 else 'a calibration each'}"
    counts = bench.measure(row, clients, merge)
    for number in range(calibrations):
        stored = json.loads(bench.call(rpc("GetCalibration", calibration=f"{RUN}-{number}")))["tensors"]
        if [each["count"] for each in stored] != [VALUES * sum(counts[number::calibrations])] * TENSORS:
            raise RuntimeError("the counts are wrong")
        bench.call(rpc("DeleteCalibration", calibration=f"{RUN}-{number}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--database", metavar="URL", help="for three replicas; default: one daemon on SQLite")
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build", help="the folder of quantd")
    parser.add_argument("--seconds", type=float, default=5, help="for each row")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * RANKS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    command = quantd(arguments.build.resolve())
    commands = [[*command, "--database", arguments.database]] * 3 if arguments.database else [command]
    with contextlib.ExitStack() as stack:
        bench = Bench([stack.enter_context(serve(*each)) for each in commands], arguments.seconds)
        summaries = make_summaries(bench)
        print(
            f"A model has {TENSORS} entries, and a batch {TENSORS} summaries in {len(summaries):,} bytes.\n"
        )
        print("| Calls | Clients | A second |\n| --- | --- | --- |")
        for clients in (1, MANY):
            models(bench, clients)
        for clients, calibrations in [(1, 1), (MANY, 1), (MANY, MANY)]:
            batches(bench, summaries, clients, calibrations)
        batches(Bench(bench.replicas, seconds=0), summaries, RANKS, 1)  # one each, all at once


if __name__ == "__main__":
    main()
