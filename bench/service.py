"""Times the daemon on loopback beside its peers, and prints Markdown table rows.

Contestants take turns, figures are medians, and every kind of reply is compared with NumPy's codes.

    S1, S2   256 values from 64 connections; each server has one processor, and wrk another
    S3       64 MiB in and 16 MiB out, beside a socket that only moves the bytes
    S7       the delay of small requests while large ones keep the workers busy
    idle     memory, and the time from exec to /readyz on a new data directory
    growth   the time for ten times the input, and the memory that a body of 4 GiB takes
"""

import argparse
import contextlib
import io
import json
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray
from servers import BENCH, Address, Client, Request, Server, load_messages, peer, quantd, serve
from table import in_turns, print_verdict, print_within, require

SCALE, ZERO_POINT = 0.03, 3
SMALL, LARGE = (256,), (4096, 4096)
MESSAGES = load_messages()


@dataclass(frozen=True)
class Settings:
    build: Path
    rounds: int
    formats: list[str] | None

    def pick(self, *formats: str) -> list[str]:
        return [name for name in formats if not self.formats or name in self.formats]


class Job:
    """A request to quantize random values in one format, and the codes that must come back."""

    def __init__(self, form: str, shape: tuple[int, ...]) -> None:
        values = np.random.default_rng(1).standard_normal(shape, np.float32)
        self.codes = (np.rint(values / np.float32(SCALE)) + ZERO_POINT).clip(-128, 127).astype(np.int8)
        self.form, self.request = form, encode(form, values)

    def check(self, client: Client) -> None:
        codes = decode(self.form, bytes(client.call(self.request)))
        require(np.array_equal(np.ravel(codes), self.codes.ravel()), f"wrong codes in {self.form}")


def encode(form: str, values: NDArray[np.float32]) -> Request:
    route = f"/v1/quantize?params.scales={SCALE}&params.zero_points={ZERO_POINT}"
    params = {"scales": [SCALE], "zero_points": [ZERO_POINT]}
    tensor = {"name": "x", "dtype": "f32", "shape": values.shape}
    if form == "raw":
        shape = ",".join(map(str, values.shape))
        return Request(f"{route}&dtype=f32&shape={shape}", "application/octet-stream", values.tobytes())
    if form == "npy":
        np.save(file := io.BytesIO(), values)
        return Request(route, "application/x-npy", file.getvalue())
    if form == "safetensors":
        return Request(route, "application/x-safetensors", safetensors.numpy.save({"x": values}))
    if form == "json":
        document = {"tensors": [tensor | {"values": values.ravel().tolist()}], "params": params}
        return Request("/v1/quantize", "application/json", json.dumps(document).encode())
    message = MESSAGES["quantd.v1.QuantizeRequest"](
        tensors=[tensor | {"data": values.tobytes()}], params=params
    )
    return Request("/quantd.v1.Quantd/Quantize", "application/proto", message.SerializeToString())


def decode(form: str, reply: bytes) -> ArrayLike:
    if form == "npy":
        return np.asarray(np.load(io.BytesIO(reply)))
    if form == "safetensors":
        return safetensors.numpy.load(reply)["x"]
    if form == "json":
        return np.array(json.loads(reply)["tensors"][0]["values"])
    if form == "protobuf":
        reply = MESSAGES["quantd.v1.QuantizeResponse"].FromString(reply).tensors[0].data
    return np.frombuffer(reply, np.int8)


def on_processor(index: int) -> list[str]:
    return ["taskset", "--cpu-list", str(sorted(os.sched_getaffinity(0))[index])]


def requests_a_second(server: Server, job: Job) -> float:
    with tempfile.NamedTemporaryFile("w") as script:
        body = "".join(f"\\{byte}" for byte in job.request.body)
        script.write(f'wrk.method, wrk.body = "POST", "{body}"\n')
        script.flush()
        flags = ["-t1", "-c64", "-d1s", "-s", script.name, "-H", f"Content-Type: {job.request.content_type}"]
        url = f"http://127.0.0.1:{server.tcp[1]}{job.request.path}"
        report = subprocess.check_output([*on_processor(-1), "wrk", *flags, url], text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(report)
    job.check(Client(server.tcp))
    return float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])


def small_requests(row: str, formats: list[str], target: float, settings: Settings) -> None:
    with (
        serve(*on_processor(0), *quantd(settings.build)) as daemon,
        serve(*on_processor(0), *peer("peer_fastapi.py")) as fastapi,
    ):
        for form in settings.pick(*formats):
            load = partial(requests_a_second, job=Job(form, SMALL))
            ours, theirs = in_turns(settings.rounds, partial(load, daemon), partial(load, fastapi))
            figures = f"{ours:,.0f}/s", f"FastAPI + ONNX Runtime: {theirs:,.0f}/s"
            print_verdict(f"{row} {form}", *figures, ours / theirs, f"{target}x", ours >= target * theirs)


def large_requests(settings: Settings) -> None:
    with serve(*quantd(settings.build)) as daemon, serve(*peer("peer_mover.py")) as mover:
        routes: dict[str, list[Address]] = {"TCP": [daemon.tcp, mover.tcp], "Unix": [daemon.unix, mover.unix]}
        for form in settings.pick("raw", "npy", "safetensors", "protobuf"):
            job, limit = Job(form, LARGE), 1.5 if form == "protobuf" else 1.15
            for transport, addresses in routes.items():
                clients = [Client(address) for address in addresses]
                ours, theirs = in_turns(
                    5 * settings.rounds, *(partial(c.seconds, job.request) for c in clients)
                )
                job.check(clients[0])
                print_within(f"S3 {form}, {transport}", ours, "moving the bytes", theirs, limit)


@contextlib.contextmanager
def busy(daemon: Server, job: Job) -> Iterator[None]:
    """Keeps one large request in flight for each worker."""
    workers = json.loads(bytes(Client(daemon.tcp).call(Request("/v1/info", "text/plain", b""))))["workers"]
    done = threading.Event()

    def repeat(client: Client) -> None:
        while not done.is_set():
            client.call(job.request)

    with ThreadPoolExecutor(workers) as pool:
        senders = pool.map(repeat, [Client(daemon.tcp) for _ in range(workers)])
        try:
            yield
        finally:
            done.set()
            list(senders)


def tail_delay(daemon: Server, small: Job, large: Job | None) -> float:
    """The 99th percentile of 1,000 requests, a millisecond apart."""
    client, delays = Client(daemon.tcp), []
    with busy(daemon, large) if large else contextlib.nullcontext():
        for _ in range(1000):
            time.sleep(0.001)
            delays.append(client.seconds(small.request))
        small.check(client)
    return float(np.percentile(delays, 99))


def small_beside_large(settings: Settings) -> None:
    with serve(*quantd(settings.build)) as daemon:
        delay = partial(tail_delay, daemon, Job("raw", SMALL))
        for form in settings.pick("raw", "protobuf", "json"):
            large = Job(form, (1024, 2048) if form == "json" else LARGE)
            large.check(Client(daemon.tcp))
            ours, idle = in_turns(settings.rounds, partial(delay, large), partial(delay, None))
            row = f"S7 99th percentile beside {len(large.request.body) >> 20} MiB of {form}"
            print_verdict(
                row, f"{ours * 1e3:.2f} ms", f"idle: {idle * 1e3:.2f} ms", None, "under 5 ms", ours < 0.005
            )


def idle_daemon(settings: Settings) -> None:
    def start() -> tuple[float, float]:
        with serve(*quantd(settings.build)) as daemon:
            return daemon.seconds_to_ready * 1e3, daemon.memory_mib("VmRSS")

    ready, memory = np.median([start() for _ in range(3 * settings.rounds)], axis=0)
    print_verdict("time to ready", f"{ready:.1f} ms", "", None, "under 50 ms", ready < 50)
    print_verdict("idle memory", f"{memory:.1f} MiB", "", None, "under 20 MiB", memory < 20)


def growth(settings: Settings) -> None:
    jobs = [Job("raw", (rows, 4096)) for rows in (2048, 20480)]
    with serve(*quantd(settings.build)) as daemon:
        client = Client(daemon.tcp)
        small, large = in_turns(settings.rounds, *(partial(client.seconds, job.request) for job in jobs))
        jobs[1].check(client)
    print_within("time for 320 MiB, raw", large, "32 MiB", small, 12)
    job, times = Job("raw", LARGE), 64
    request = replace(job.request, path=job.request.path.replace("shape=", f"shape={times},"))
    with serve(*quantd(settings.build)) as daemon:
        codes = np.frombuffer(Client(daemon.tcp).call(request, times), np.int8).reshape(times, *LARGE)
        require(all(np.array_equal(part, job.codes) for part in codes), "wrong codes for 4 GiB")
        peak = daemon.memory_mib("VmHWM")
    print_verdict("peak memory for 4 GiB, raw", f"{peak:.0f} MiB", "", None, "never held whole", peak < 1024)


ROWS: dict[str, Callable[[Settings], None]] = {
    "S1": partial(small_requests, "S1", ["raw", "protobuf"], 5),
    "S2": partial(small_requests, "S2", ["json"], 4),
    "S3": large_requests,
    "S7": small_beside_large,
    "idle": idle_daemon,
    "growth": growth,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build", help="the folder of quantd")
    parser.add_argument("--rounds", type=int, default=5, help="timed turns of each contestant; S3 takes 5x")
    formats = ["raw", "npy", "safetensors", "protobuf", "json"]
    parser.add_argument("--format", action="append", choices=formats, help="only this one; may be repeated")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}; there are {', '.join(ROWS)}")
    for row in arguments.rows or ROWS:
        ROWS[row](Settings(arguments.build.resolve(), arguments.rounds, arguments.format))


if __name__ == "__main__":
    main()
