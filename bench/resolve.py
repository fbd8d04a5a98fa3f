"""Times Resolve over HTTP beside Python's dict and re in process, and prints Markdown table rows.

The daemon's time runs from the first byte sent to the last byte received, with each tensor's parameters and
type in the reply; Python's is the look-up of an index alone. In every round, the names that a regex takes are
new to both sides, and all answers are compared.
"""

import argparse
import contextlib
import http.client
import json
import random
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory  # type: ignore[import-untyped, unused-ignore]

ROOT = Path(__file__).resolve().parents[1]
NAMES, REGEXES, ROUNDS = 10_000, 200, 15
JSON, PROTO = "application/json", "application/proto"
PARTS = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.up_proj", "mlp.down_proj"]

# The results of python_resolvers, each with the ratio to reach.
PEERS = [("dict and re", 5), ("dict and one merged re", 1)]

# A regex, and a name that it matches, for a layer and a number that is new each time.
STYLES = {
    "anchored": (
        r"^model\.layers\.{layer}\.mlp\.experts\.\d+\.(gate|up|down)_proj\.weight$",
        "model.layers.{layer}.mlp.experts.{number}.up_proj.weight",
    ),
    "unanchored": (r"block_{layer}/conv\d+/.*Relu6?", "net/tower/block_{layer}/conv{number}/BatchNorm/Relu6"),
}


class Daemon:
    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        self.room = memoryview(bytearray(64 << 20))

    def call(self, method: str, body: bytes, content_type: str = JSON) -> tuple[float, bytes]:
        start = time.perf_counter()
        self.connection.request("POST", f"/quantd.v1.Quantd/{method}", body, {"Content-Type": content_type})
        reply = self.connection.getresponse()
        size = reply.readinto(self.room)
        seconds = time.perf_counter() - start
        data = bytes(self.room[:size])
        if reply.status != 200:
            raise RuntimeError(data[:500])
        return seconds, data

    def put(self, model: str, entries: list[dict[str, Any]]) -> float:
        return self.call("PutModel", json.dumps({"model": model, "document": {"entries": entries}}).encode())[
            0
        ]


@contextlib.contextmanager
def serve(build: Path) -> Iterator[Daemon]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as data:
        command = [str(build / "quantd"), "serve", "--listen", f"127.0.0.1:{port}", "--data-dir", data]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                daemon = Daemon(port)
                while process.poll() is None and not daemon.connection.sock:
                    time.sleep(0.01)
                    with contextlib.suppress(ConnectionRefusedError):
                        daemon.connection.connect()
                yield daemon
            finally:
                process.terminate()


def load_messages() -> dict[str, Any]:
    with tempfile.NamedTemporaryFile() as output:
        command = [
            "protoc",
            f"-I{ROOT}/proto",
            "--include_imports",
            f"-o{output.name}",
            "quantd/v1/models.proto",
        ]
        subprocess.run(command, check=True)
        return dict(
            message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(output.read()).file)
        )


def entry(key: str, name: str, rng: random.Random) -> dict[str, Any]:
    affine = {"scale": 10 ** rng.uniform(-4, 0), "zero_point": rng.randint(-128, 127)}
    return {key: name, "params": [{"affine_params": affine}]}


def exact_names(count: int) -> list[str]:
    return [f"model.layers.{index // 5}.{PARTS[index % 5]}.weight" for index in range(count)]


def python_resolvers(names: list[str], patterns: list[str]) -> list[Callable[[list[str]], list[int]]]:
    """Each regex in turn, and all of them as one whose alternatives keep their order."""
    exact = {name: index for index, name in enumerate(names)}
    searches = [(index, re.compile(pattern).search) for index, pattern in enumerate(patterns, len(names))]
    branches = (
        f"{'' if pattern[0] == '^' else '.*?'}(?:{pattern})(?P<e{index}>)"
        for index, pattern in enumerate(patterns, len(names))
    )
    combined: Any = re.compile("|".join(branches)).match

    def first_match(name: str) -> int:
        for index, search in searches:
            if search(name):
                return index
        raise KeyError(name)

    return [
        lambda asked: [exact[name] if name in exact else first_match(name) for name in asked],
        lambda asked: [exact[name] if name in exact else int(combined(name).lastgroup[1:]) for name in asked],
    ]


def resolve(
    daemon: Daemon, messages: dict[str, Any], model: str, names: list[str], media: str
) -> tuple[float, list[int]]:
    if media == JSON:
        seconds, data = daemon.call("Resolve", json.dumps({"model": model, "names": names}).encode())
        return seconds, [tensor["entry"] for tensor in json.loads(data)["tensors"]]
    request = messages["quantd.v1.ResolveRequest"](model=model, names=names)
    seconds, data = daemon.call("Resolve", request.SerializeToString(), PROTO)
    return seconds, [
        tensor.entry for tensor in messages["quantd.v1.ResolveResponse"].FromString(data).tensors
    ]


def expect_same(answers: list[list[int]]) -> None:
    if any(answer != answers[0] for answer in answers):
        raise RuntimeError("the answers differ")


def print_row(row: str, ours: float, peer: str, theirs: float, ratio: float, target: str, met: bool) -> None:
    times = f"{ours * 1e3:.1f} ms | {peer}: {theirs * 1e3:.1f} ms"
    print(f"| {row} | {times} | {ratio:.2f}x | {target} | {'met' if met else 'missed'} |", flush=True)


def compare_with_python(daemon: Daemon, messages: dict[str, Any], style: str, rng: random.Random) -> None:
    regex, example = STYLES[style]
    names, patterns = exact_names(NAMES), [regex.format(layer=layer) for layer in range(REGEXES)]
    daemon.put(
        style, [entry("name", n, rng) for n in names] + [entry("name_regex", p, rng) for p in patterns]
    )
    peers = python_resolvers(names, patterns)
    ours: dict[str, list[float]] = {PROTO: [], JSON: []}
    theirs: list[list[float]] = [[] for _ in peers]
    for _ in range(ROUNDS):
        for media, times in ours.items():
            asked = rng.sample(names, NAMES // 2)
            asked += [
                example.format(layer=rng.randrange(REGEXES), number=rng.randrange(10**6)) for _ in asked
            ]
            rng.shuffle(asked)
            seconds, answer = resolve(daemon, messages, style, asked, media)
            times.append(seconds)
            for peer, peer_times in zip(peers, theirs, strict=True):
                start = time.perf_counter()
                expected = peer(asked)
                peer_times.append(time.perf_counter() - start)
                expect_same([answer, expected])
    for (peer_name, target), peer_times in zip(PEERS, theirs, strict=True):
        for media, times in ours.items():
            row = f"S6 {style} regexes, {'JSON' if media == JSON else 'protobuf'}"
            median, other = statistics.median(times), statistics.median(peer_times)
            print_row(row, median, peer_name, other, other / median, f"{target}x", other >= target * median)


def compare_sizes(daemon: Daemon, messages: dict[str, Any], rng: random.Random) -> None:
    sizes = (NAMES, 10 * NAMES)
    times: dict[tuple[str, int], list[float]] = {
        (job, size): [] for job in ("store", "resolve") for size in sizes
    }
    for _ in range(ROUNDS):
        for size in sizes:
            names = exact_names(size)
            times["store", size].append(
                daemon.put(f"size-{size}", [entry("name", name, rng) for name in names])
            )
            seconds, answer = resolve(daemon, messages, f"size-{size}", names, PROTO)
            times["resolve", size].append(seconds)
            expect_same([answer, list(range(size))])
    for job in ("store", "resolve"):
        small, large = (statistics.median(times[job, size]) for size in sizes)
        row, peer = f"{job} {sizes[1]:,} entries", f"{sizes[0]:,} entries"
        print_row(row, large, peer, small, large / small, "at most 12x", large <= 12 * small)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the folder that holds quantd")
    messages, rng = load_messages(), random.Random(1)
    with serve(parser.parse_args().build) as daemon:
        for style in STYLES:
            compare_with_python(daemon, messages, style, rng)
        compare_sizes(daemon, messages, rng)


if __name__ == "__main__":
    main()
