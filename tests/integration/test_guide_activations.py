"""Runs the code of docs/activations.md. `pytest -s` shows the figures of that page."""

import runpy
import sys

import numpy as np
import pytest
from harness import code_blocks, free_port, needs_full, needs_torch
from onnx_graphs import Batches, save_small_graph, used_params
from onnxruntime.quantization import CalibrationMethod, QuantType, quantize_static
from python_client import finish, start_python

SMALL_DATA = """
import numpy as np

def batches(seed=0):
    return iter(np.random.default_rng(seed).uniform(-2.1, 2.6, (12, 500, 8)).astype("f4"))
"""
SMALL_RESNET = """
import numpy as np
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True))
        self.conv, self.norm, self.relu = nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU(True)
        nn.init.uniform_(self.norm.bias)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(288, 10))

    def forward(self, x):
        y = self.norm(self.conv(x := self.stem(x)))
        y += x
        return self.head(self.relu(y))

def load_model():
    torch.manual_seed(0)
    return Net().eval()

def batches(seed=0):
    return iter(np.random.default_rng(seed).uniform(-2.1, 2.6, (12, 50, 3, 8, 8)).astype("f4"))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for block in code_blocks("activations.md"):
        (tmp_path / block.split()[1]).write_text(block)
    yield tmp_path
    sys.modules.pop("data", None)


def outputs(session, batches):
    return np.concatenate([session.run(None, {"x": x})[0] for x in batches]).astype("f8")


def compare_with_onnx_runtimes_calibrators(folder):
    """The ratio of signal to noise, in dB, of ours and of their best, on data that none was calibrated on."""
    script = runpy.run_path(str(folder / "run.py"))
    batches, load = script["batches"], script["load"]
    files = {"quantd": folder / "int8.onnx"}
    for method, percentile in [("MinMax", 0), ("Entropy", 0), ("Percentile", 99.999), ("Percentile", 99.99)]:
        files[f"{method} {percentile or ''}"] = target = folder / f"{method}{percentile}.onnx"
        settings = {
            "per_channel": True,
            "activation_type": QuantType.QUInt8,
            "calibrate_method": CalibrationMethod[method],
        }
        options = {"CalibPercentile": percentile} if percentile else {}
        quantize_static(
            folder / "float.onnx", target, Batches("x", batches()), extra_options=options, **settings
        )
    exact, ratios = outputs(load(folder / "float.onnx"), batches(1)), {}
    for label, path in files.items():
        got = outputs(load(path), batches(1))
        ratios[label] = 10 * np.log10(np.square(exact).sum() / np.square(got - exact).sum())
        print(f"| {label} | {ratios[label]:.2f} | {np.mean(got.argmax(1) == exact.argmax(1)):.0%} |")
    return ratios.pop("quantd"), max(ratios.values())


def check_the_rest_of_the_journey(daemon, client, name, folder, activations):
    assert client.get_calibration(name) == client.get_calibration(f"{name}-alone")
    finish(start_python(daemon, folder, "quantize.py", name))
    finish(start_python(daemon, folder, "run.py"))
    used = {
        tensor: params for tensor, params in used_params(folder / "int8.onnx").items() if params[0] == "uint8"
    }
    assert len(used) == activations and used["x"][1:] == ([np.float32(0.01866)], [114])
    for each in client.resolve(name, used.keys()).tensors:
        assert used[each.name] == ("uint8", each.params.scales, each.params.zero_points)
    return compare_with_onnx_runtimes_calibrators(folder)


def test_two_processes_calibrate_a_small_graph(daemon, client, name, folder):
    (folder / "data.py").write_text(SMALL_DATA)
    save_small_graph(folder / "float.onnx")
    shares = [(name, 0, 2), (name, 1, 2), (f"{name}-alone", 0, 1)]
    finish(*(start_python(daemon, folder, "calibrate_graph.py", *share) for share in shares))
    ours, theirs = check_the_rest_of_the_journey(daemon, client, name, folder, activations=3)
    assert ours > theirs - 0.5 > 30


def calibrate_on_two_ranks_and_on_one(daemon, name, folder):
    finish(start_python(daemon, folder, "export.py"))
    for calibration, ranks in [(name, 2), (f"{name}-alone", 1)]:
        torchrun = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", free_port()]
        command = [*torchrun, "--nproc-per-node", ranks, "calibrate.py", calibration]
        finish(start_python(daemon, folder, *command, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1"))


@needs_torch
def test_two_ranks_calibrate_a_small_residual_network(daemon, client, name, folder):
    (folder / "data.py").write_text(SMALL_RESNET)
    calibrate_on_two_ranks_and_on_one(daemon, name, folder)
    ours, theirs = check_the_rest_of_the_journey(daemon, client, name, folder, activations=5)
    assert ours > theirs - 0.5 > 30


@needs_full
def test_two_ranks_calibrate_resnet_18(daemon, client, name, folder):
    calibrate_on_two_ranks_and_on_one(daemon, name, folder)
    ours, theirs = check_the_rest_of_the_journey(daemon, client, name, folder, activations=31)
    assert ours > theirs - 0.5 > 29
