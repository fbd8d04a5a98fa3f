"""Times two workers beside one, on work that memory does not bound. The tensors lie in shared memory."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import quantd
from servers import BENCH, Server, serve
from servers import quantd as daemon_command
from table import in_turns, print_faster, require, seconds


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build", help="the folder of quantd")
    command = daemon_command(parser.parse_args().build.resolve())
    with serve(*command, "--workers", "2") as two, serve(*command, "--workers", "1") as one:
        for (name, shared), alone in zip(jobs(two).items(), jobs(one).values(), strict=True):
            require(shared() == alone(), f"the results of {name} differ")
            ours, theirs = in_turns(15, partial(seconds, shared), partial(seconds, alone))
            print_faster(f"two workers, {name}", ours, "one worker", theirs, 1.7)


if __name__ == "__main__":
    main()
