"""Looks for cliffs between libquantd and its callers: sends a seeded sample of jobs through every interface.

A job's limit is its kernel on one thread plus moving its bytes: through a socket that does nothing else, or
for the command line, from file to file after a bare start. Every result is compared with the library's.
"""

import argparse
import ctypes
import json
import random
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import quantd
import safetensors
from google.protobuf import json_format  # type: ignore[import-untyped, unused-ignore]
from kernels_jobs import DEQUANTIZE, QUANTIZE, Call, Job, Work, load_shim
from kernels_sweep import SIZES, any_work, describe
from servers import BENCH, Client, Request, Server, load_messages, peer, serve
from servers import quantd as daemon_command
from table import in_turns, milliseconds, print_head, print_row, require, seconds

MESSAGES = load_messages()
ROUTES = ("quantize", "dequantize", "fake-quantize")
SAFETENSORS = "application/x-safetensors"
MOST_IN_QUERY, MOST_IN_JSON, MOST_IN_MESSAGE = 500, 1 << 20, 1 << 26  # scales, values, values
ONE_GIB = Work((1 << 16, 4096), (1, 32), storage="i4", scheme="symmetric", scale_dtype="f16")


@dataclass(frozen=True)
class Way:
    interface: str
    call: Call
    transport: Call  # moves as many bytes, and does nothing else


def options_of(job: Job) -> dict[str, Any]:
    work = job.work
    rule: dict[str, Any] = {"storage": work.storage, "block_shape": list(work.blocks)}
    if work.scheme:
        rule |= {"symmetric": work.scheme == "symmetric", "scale_dtype": work.scale_dtype}
        rule["method"] = "mse" if work.mse else "minmax"
    else:
        rule["scales"] = job.scales.astype(np.float64)
        if not work.storage.startswith("f"):
            rule["zero_points"] = job.zero_points
    output = {"output_dtype": work.real} if work.direction == DEQUANTIZE else {"packed": True}
    return {"scheme" if work.scheme else "params": rule, "profile": work.profile} | output


def plain(value: Any) -> Any:  # noqa: ANN401
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def query_of(options: dict[str, Any], prefix: str = "") -> str:
    def text(value: object) -> str:
        return value if isinstance(value, str) else json.dumps(value).strip("[]").replace(" ", "")

    return "&".join(
        query_of(value, f"{key}.") if isinstance(value, dict) else f"{prefix}{key}={text(value)}"
        for key, value in plain(options).items()
    )


def elements_of(file: bytes) -> bytes:
    read: Any = safetensors.deserialize
    return bytes(dict(read(file))["x"]["data"])


class Bench:
    def __init__(self, build: Path, daemon: Server, mover: Server, folder: Path) -> None:
        self.build, self.folder = build, folder
        self.http, self.mover, self.unix_mover = Client(daemon.tcp), Client(mover.tcp), Client(mover.unix)
        self.python = quantd.Client(f"unix:{daemon.unix}")

    def moving(self, mover: Client, request: Request, reply_size: int) -> Call:
        return partial(mover.call, replace(request, path=f"/{reply_size}"))

    def over_http(self, interface: str, request: Request) -> tuple[Way, bytes]:
        reply = bytes(self.http.call(request))
        transport = self.moving(self.mover, request, len(reply))
        return Way(interface, partial(self.http.call, request), transport), reply

    def ways(self, job: Job) -> Iterator[tuple[Way, bytes]]:
        """Each interface that can carry the job, with the elements that it gave."""
        work, options = job.work, options_of(job)
        route, dequantizes = f"/v1/{ROUTES[work.direction]}", work.direction == DEQUANTIZE
        tensor = {"name": "x", "dtype": work.storage if dequantizes else work.real, "shape": work.shape}
        kind = "quantd.v1.Dequantize" if dequantizes else "quantd.v1.Quantize"
        if job.count <= MOST_IN_MESSAGE:
            message = MESSAGES[f"{kind}Request"](
                tensors=[tensor | {"data": job.input.tobytes()}], **plain(options)
            )
            method = ROUTES[work.direction].title().replace("-", "")
            request = Request(f"/quantd.v1.Quantd/{method}", "application/proto", message.SerializeToString())
            way, reply = self.over_http("RPC, protobuf", request)
            yield way, MESSAGES[f"{kind}Response"].FromString(reply).tensors[0].data
        if job.count <= MOST_IN_JSON:
            text = json_format.MessageToJson(message, indent=None).encode()
            way, reply = self.over_http("REST, JSON with base64", Request(route, "application/json", text))
            yield way, json_format.Parse(reply, MESSAGES[f"{kind}Response"]()).tensors[0].data
        if work.scheme or job.scales.size <= MOST_IN_QUERY:
            request = Request(
                f"{route}?{query_of(options | tensor)}", "application/octet-stream", job.input.tobytes()
            )
            way, reply = self.over_http("REST, bare bytes", request)
            yield way, elements_of(reply) if work.scheme else reply
        if work.scheme:
            yield from self.file_ways(job, f"{route}?{query_of(options)}")
        if not dequantizes:
            call = partial(
                getattr(self.python, ROUTES[work.direction].replace("-", "_")),
                job.input.reshape(work.shape),
                **options,
            )
            transport = self.moving(self.unix_mover, Request("", "", job.input.tobytes()), job.output.nbytes)
            yield Way("Python, Unix socket", call, transport), call().data.tobytes()

    def file_ways(self, job: Job, target: str) -> Iterator[tuple[Way, bytes]]:
        work = job.work
        header = {
            "x": {"dtype": work.real.upper(), "shape": work.shape, "data_offsets": [0, job.input.nbytes]}
        }
        text = json.dumps(header).ljust(120).encode()
        file = len(text).to_bytes(8, "little") + text + job.input.tobytes()
        way, reply = self.over_http("REST, safetensors", Request(target, SAFETENSORS, file))
        yield way, elements_of(reply)

        source, result = self.folder / "in.safetensors", self.folder / "out.safetensors"
        source.write_bytes(file)
        flags = [
            "--storage",
            work.storage,
            "--block-shape",
            ",".join(map(str, work.blocks)),
            "--profile",
            work.profile,
        ]
        flags += ["--scale-dtype", work.scale_dtype, "--method", "mse" if work.mse else "minmax"]
        flags += ["--symmetric"] * (work.scheme == "symmetric") + ["--packed"] * (work.direction == QUANTIZE)
        run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
        call = partial(run, [self.build / "quantd", ROUTES[work.direction], source, result, *flags])
        call()

        def copy() -> None:
            run([self.build / "quantd", "version"])
            run(["cat", source])
            run(["dd", f"if={result}", f"of={self.folder}/copy", "bs=1M", "conv=fsync", "status=none"])

        yield Way("command line", call, copy), elements_of(result.read_bytes())


def sweep(bench: Bench, shim: ctypes.CDLL, works: list[Work]) -> None:
    results = defaultdict(list)
    for work in works:
        job = Job(shim, work)
        job()
        for way, elements in bench.ways(job):
            require(elements == job.output.tobytes(), f"{way.interface} differs on {describe(work)}")
            rounds = 3 if job.count > 1 << 20 else 9
            ours, *limits = in_turns(
                rounds, *(partial(seconds, each) for each in (way.call, job, way.transport))
            )
            results[way.interface].append((ours / sum(limits), ours, describe(work)))
    print_head("interface", "jobs", "median", "worst", "its time", "its work")
    for interface, rows in sorted(results.items()):
        worst, time_taken, text = max(rows)
        middle = median(ratio for ratio, *_ in rows)
        print_row(interface, len(rows), f"{middle:.2f}x", f"{worst:.2f}x", milliseconds(time_taken), text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build", help="the folder of quantd")
    parser.add_argument(
        "--jobs", type=int, default=150, help=f"of {SIZES[0]} to {SIZES[-1]} values; one of 1 GiB is added"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    build, choose = arguments.build.resolve(), random.Random(arguments.seed)
    works = [any_work(choose) for _ in range(arguments.jobs)] + [ONE_GIB]
    with (
        serve(*daemon_command(build), "--workers", "1") as daemon,
        serve(*peer("peer_mover.py")) as mover,
        tempfile.TemporaryDirectory(dir=build) as folder,
    ):
        sweep(Bench(build, daemon, mover, Path(folder)), load_shim(build, None)[0], works)


if __name__ == "__main__":
    main()
