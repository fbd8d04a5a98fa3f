"""Times Resolve over HTTP beside Python's dict and re in process, and prints Markdown table rows.

The daemon's time runs from the first byte sent to the last byte received, with each tensor's parameters and
type in the reply; Python's is the look-up of an index alone. In every round, the names that a regex takes are
new to both sides, and all answers are compared.
"""

import argparse
import json
import random
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from servers import BENCH, Client, Request, load_messages, quantd, serve
from table import print_faster, print_within, require

MESSAGES = load_messages()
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


def call(client: Client, method: str, body: bytes, content_type: str = JSON) -> tuple[float, bytes]:
    start = time.perf_counter()
    reply = client.call(Request(f"/quantd.v1.Quantd/{method}", content_type, body))
    return time.perf_counter() - start, bytes(reply)


def put(client: Client, model: str, entries: list[dict[str, Any]]) -> float:
    return call(client, "PutModel", json.dumps({"model": model, "document": {"entries": entries}}).encode())[
        0
    ]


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


def resolve(client: Client, model: str, names: list[str], media: str) -> tuple[float, list[int]]:
    if media == JSON:
        seconds, data = call(client, "Resolve", json.dumps({"model": model, "names": names}).encode())
        return seconds, [tensor["entry"] for tensor in json.loads(data)["tensors"]]
    request = MESSAGES["quantd.v1.ResolveRequest"](model=model, names=names)
    seconds, data = call(client, "Resolve", request.SerializeToString(), PROTO)
    return seconds, [
        tensor.entry for tensor in MESSAGES["quantd.v1.ResolveResponse"].FromString(data).tensors
    ]


def compare_with_python(client: Client, style: str, rng: random.Random) -> None:
    regex, example = STYLES[style]
    names, patterns = exact_names(NAMES), [regex.format(layer=layer) for layer in range(REGEXES)]
    put(
        client,
        style,
        [entry("name", n, rng) for n in names] + [entry("name_regex", p, rng) for p in patterns],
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
            seconds, answer = resolve(client, style, asked, media)
            times.append(seconds)
            for peer, peer_times in zip(peers, theirs, strict=True):
                start = time.perf_counter()
                expected = peer(asked)
                peer_times.append(time.perf_counter() - start)
                require(answer == expected, "the answers differ")
    for (peer_name, target), peer_times in zip(PEERS, theirs, strict=True):
        for media, times in ours.items():
            row = f"S6 {style} regexes, {'JSON' if media == JSON else 'protobuf'}"
            median, other = statistics.median(times), statistics.median(peer_times)
            print_faster(row, median, peer_name, other, target)


def compare_sizes(client: Client, rng: random.Random) -> None:
    sizes = (NAMES, 10 * NAMES)
    times: dict[tuple[str, int], list[float]] = {
        (job, size): [] for job in ("store", "resolve") for size in sizes
    }
    for _ in range(ROUNDS):
        for size in sizes:
            names = exact_names(size)
            times["store", size].append(
                put(client, f"size-{size}", [entry("name", name, rng) for name in names])
            )
            seconds, answer = resolve(client, f"size-{size}", names, PROTO)
            times["resolve", size].append(seconds)
            require(answer == list(range(size)), "the answers are wrong")
    for job in ("store", "resolve"):
        small, large = (statistics.median(times[job, size]) for size in sizes)
        row, peer = f"{job} {sizes[1]:,} entries", f"{sizes[0]:,} entries"
        print_within(row, large, peer, small, 12)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--build", type=Path, default=BENCH.parent / "build", help="the folder that holds quantd"
    )
    rng = random.Random(1)
    with serve(*quantd(parser.parse_args().build.resolve())) as daemon:
        client = Client(daemon.tcp)
        for style in STYLES:
            compare_with_python(client, style, rng)
        compare_sizes(client, rng)


if __name__ == "__main__":
    main()
