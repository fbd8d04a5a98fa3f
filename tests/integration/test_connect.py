"""A client that the Connect project's own plugins generate from proto/, with its default settings."""

import importlib
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from harness import ROOT

errors = pytest.importorskip("connectrpc.errors", reason="connectrpc needs Python 3.11")
Code = importlib.import_module("connectrpc.code").Code

INFO = """{"entries": [
    {"name": "conv1", "params": [{"affineParams": {"scale": 0.5, "zeroPoint": 3}}]},
    {"nameRegex": "^dense", "params": [{"minMax": {"min": 0, "max": 255}}],
     "meta": {"numBits": 8, "rangeMin": 0, "rangeMax": 255}}
]}"""


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """Every generated class, by its name."""
    package = tmp_path_factory.mktemp("connect") / "generated"
    package.mkdir()
    command = ["protoc", f"-I{ROOT / 'proto'}", *(ROOT / "proto").rglob("*.proto")]
    for plugin in ["py", "connectrpc"]:
        program = Path(sys.executable).with_name(f"protoc-gen-{plugin}")
        command += [f"--plugin={program}", f"--{plugin}_out={package}"]
    subprocess.run(command, check=True)
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(package.parent)
        for path in package.rglob("[a-z]*.py"):
            module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            names |= vars(importlib.import_module(module))
    return SimpleNamespace(**names)


@pytest.fixture
def client(api, daemon):
    with api.QuantdClientSync(daemon.url) as connected:
        yield connected


@pytest.fixture
def model(api, client, name):
    document = api.Model.from_binary(api.QuantizationInfo.from_json(INFO).to_binary())
    return client.put_model(api.PutModelRequest(model=name, document=document)).model


def test_a_quantization_info_comes_back_as_it_was_stored(api, client, model):
    document = client.get_model(api.GetModelRequest(model=model)).document
    assert api.QuantizationInfo.from_binary(document.to_binary()) == api.QuantizationInfo.from_json(INFO)


def test_names_resolve(api, client, model):
    reply = client.resolve(api.ResolveRequest(model=model, names=["conv1:0", "dense_7"]))
    assert [(tensor.source, tensor.type) for tensor in reply.tensors] == [
        ("name", "!quant.uniform<i8:f32, 5.000000e-01:3>"),
        ("regex", "!quant.uniform<u8:f32, 1.000000e+00>"),
    ]


def test_a_tensor_is_quantized_by_its_name(api, client, model):
    from protobuf import Oneof

    values = np.random.default_rng(0).normal(0, 30, (300, 700)).astype(np.float32)
    tensor = api.Tensor(name="conv1", dtype="f32", shape=[300, 700], has_data=Oneof("data", values.tobytes()))
    (result,) = client.quantize(api.QuantizeRequest(model=model, tensors=[tensor])).tensors
    codes = np.rint(values / 0.5) + 3
    assert result.has_data.value == codes.clip(-128, 127).astype(np.int8).tobytes()
    assert result.clipped == np.count_nonzero((codes < -128) | (codes > 127)) > 0


def test_errors_are_typed(api, client, model):
    with pytest.raises(errors.ConnectError, match="Tensor does not exist: conv2") as raised:
        client.resolve(api.ResolveRequest(model=model, names=["conv2"]))
    assert raised.value.code == Code.NOT_FOUND
    with pytest.raises(errors.ConnectError, match="i99") as raised:
        client.check_type(api.CheckTypeRequest(params=api.Params(storage="i99", scales=[1])))
    assert raised.value.code == Code.INVALID_ARGUMENT
