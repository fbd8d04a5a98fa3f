"""Times ResNet-18's forward pass alone and under `quantd.torch.observe`, on a GPU if there is one."""

import argparse
import contextlib
import importlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import quantd.torch
import torch
from servers import BENCH, serve
from servers import quantd as daemon_command


def seconds(model: torch.nn.Module, batch: torch.Tensor, steps: int, context: Callable[[], Any]) -> float:
    """For one step, including its share of the wait until all is stored."""
    start = time.perf_counter()
    with context(), torch.inference_mode():
        for _ in range(steps):
            output = model(batch)
        output.cpu()
    return (time.perf_counter() - start) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build", help="the folder of quantd")
    parser.add_argument("--batch", type=int, default=32, help="images in a step")
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = importlib.import_module("timm").create_model("resnet18").eval().to(device)
    batch = torch.randn(arguments.batch, 3, 224, 224, device=device)
    with serve(*daemon_command(arguments.build.resolve())) as server:
        unix, tcp = quantd.Client(f"unix:{server.unix}"), quantd.Client("http://{}:{}".format(*server.tcp))
        ways: dict[str, Callable[[], Any]] = {
            "Not observed": contextlib.nullcontext,
            "Copies, TCP": partial(quantd.torch.observe, model, tcp, "tcp"),
            "Copies, Unix socket": partial(quantd.torch.observe, model, unix, "unix"),
            "`on_device=True`": partial(quantd.torch.observe, model, unix, "device", on_device=True),
        }
        for way, context in ways.items():
            times = [seconds(model, batch, arguments.steps, context) for _ in range(4)]
            print(f"| {way} | {median(times[1:]) * 1e3:.1f} ms |", flush=True)
        first, *others = (unix.get_calibration(name) for name in ("tcp", "unix", "device"))
        if any(other != first for other in others):
            raise RuntimeError("the calibrations differ")
        values = sum(each.count for each in first.tensors) / (4 * arguments.steps)
        print(f"\n{len(first.tensors)} tensors and {values / 1e6:.0f} million values a step, on {device}.")


if __name__ == "__main__":
    main()
