"""Times two workers beside one, on work that memory does not bound. The tensors lie in shared memory.

Processors may share a core, so two daemons of one worker each, on a job each, show what the machine allows.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import quantd
from servers import BENCH, Server, serve
from servers import quantd as daemon_command
from table import in_turns, milliseconds, print_faster, print_row, require, seconds


def jobs(server: Server) -> dict[str, Callable[[], object]]:
    client = quantd.Client(f"unix:{server.unix}")
    values = client.empty((4096, 4096))
    values[:] = np.random.default_rng(0).standard_normal(values.shape, np.float32)
    client.observe("c", {f"x{index}": rows for index, rows in enumerate(np.split(values, 64))})
    search = quantd.Scheme("u4", block_size=32, method="mse")
    return {
        "mse search": lambda: client.quantize(values, scheme=search, packed=True).data[:4096].tobytes(),
        "Solve of 64 tensors": lambda: client.solve("c", quantd.Scheme(method="mse")),
    }


def at_once(pool: ThreadPoolExecutor, first: Callable[[], object], second: Callable[[], object]) -> None:
    pending = pool.submit(second)
    first()
    pending.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build", help="the folder of quantd")
    command = daemon_command(parser.parse_args().build.resolve())
    with (
        serve(*command, "--workers", "2") as two,
        serve(*command, "--workers", "1") as one,
        serve(*command, "--workers", "1") as another,
        ThreadPoolExecutor(1) as pool,
    ):
        singles = zip(jobs(one).values(), jobs(another).values(), strict=True)
        for (name, shared), (alone, other) in zip(jobs(two).items(), singles, strict=True):
            require(shared() == alone() == other(), f"the results of {name} differ")
            calls = shared, alone, partial(at_once, pool, alone, other)
            ours, theirs, both = in_turns(25, *(partial(seconds, call) for call in calls))
            print_faster(f"two workers, {name}", ours, "one worker", theirs, 1.7)
            times = f"{milliseconds(both / 2)} a job", f"one: {milliseconds(theirs)}"
            print_row(f"two daemons, {name}", *times, f"{2 * theirs / both:.2f}x", "", "the machine's limit")


if __name__ == "__main__":
    main()
