"""The Python client's operations, arrays and packaging."""

import ast
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tracemalloc
import venv
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import quantd
import quantd.onnx
from harness import ROOT, Daemon, code_blocks
from onnx_graphs import Batches, save_small_graph, used_params
from onnxruntime.quantization import quantize_static
from python_client import PACKAGE
from quantd._client import only_reads

X = np.random.default_rng(0).standard_normal((6, 64), np.float32)


def test_the_generated_files_are_current():
    for path, text in runpy.run_path(str(PACKAGE / "generate.py"))["generate"]().items():
        is_current = ast.dump(ast.parse(path.read_text())) == ast.dump(ast.parse(text))
        assert is_current, "proto/ has changed; run: python clients/python/generate.py"


def one_call_of_each():
    """In an order in which each has what it needs."""
    half = {"scales": [0.5]}
    return {
        "GetInfo": ([], {}),
        "CheckType": (["!quant.uniform<i8:f32, 0.5>"], {}),
        "Quantize": ([X], {"params": half}),
        "FakeQuantize": ([X], {"params": half}),
        "Dequantize": ([np.int8([1])], {"params": half}),
        "Observe": (["c", {"x": X}], {}),
        "Merge": (["c", [quantd.TensorSummary("x", count=2, zeros=2, min=0, max=0, low_bits=0)]], {}),
        "GetCalibration": (["c"], {}),
        "ListCalibrations": ([], {}),
        "GetReport": (["c"], {}),
        "PutModel": (["m", quantd.Model([quantd.Entry("w", type="!quant.uniform<i8:f32, 0.5>")])], {}),
        "Solve": (["c", quantd.Scheme()], {"model": "m"}),
        "Force": (["m", [quantd.Pin("x", 0.25)]], {}),
        "Unforce": (["m", ["x"]], {}),
        "SetLabel": (["m", "prod"], {"version": 2}),
        "GetModel": (["m@prod"], {}),
        "ListModels": ([], {}),
        "ListVersions": (["m"], {}),
        "Resolve": (["m", ["x"]], {}),
        "Diff": (["m"], {}),
        "CheckModel": (["m"], {"target": "onnx"}),
        "Export": (["m", "mlir"], {}),
        "DeleteLabel": (["m", "prod"], {}),
        "DeleteModel": (["m"], {}),
        "DeleteCalibration": (["c"], {}),
    }


def test_every_operation_has_a_method_and_the_client_knows_which_only_read(tmp_path):
    (tmp_path / "tokens").write_text(f"write {'w' * 24}\nread {'r' * 24}\n")
    calls = one_call_of_each()
    with Daemon(tmp_path / "data", "--tokens-file", tmp_path / "tokens") as daemon:
        paths = daemon.call("GET /openapi.json", headers={"Authorization": f"Bearer {'r' * 24}"}).json()[
            "paths"
        ]
        assert calls.keys() == {path.split("/")[2] for path in paths if path.startswith("/quantd.v1.Quantd/")}
        writer, reader = (quantd.Client(daemon.url, token=letter * 24) for letter in "wr")
        for operation, (arguments, fields) in calls.items():
            method = re.sub("(?<=.)(?=[A-Z])", "_", operation).lower()
            if only_reads(operation, fields) or operation.lower().endswith("quantize"):
                getattr(reader, method)(*arguments, **fields)
                continue
            with pytest.raises(quantd.PermissionDenied):
                getattr(reader, method)(*arguments, **fields)
            getattr(writer, method)(*arguments, **fields)


def test_messages_are_dataclasses_or_dicts_and_come_back_whole(client, name):
    name += "/é ?#%"
    ranged = quantd.Entry("x", params=[quantd.PerAxisParams(min_max=quantd.MinMax(-1, 3))])
    document = quantd.Model([ranged, quantd.Entry(name_regex="w", scheme=quantd.Scheme(axis=0))])
    assert client.put_model(name, document, if_version=0) == quantd.WriteModelResponse(f"{name}@1", 1)
    assert client.get_model(name).document == document
    as_dict = {"entries": [{"name": "x", "params": [{"min_max": {"min": np.float32(-1), "max": 3}}]}]}
    as_dict["entries"].append({"name_regex": "w", "scheme": {"axis": np.int64(0)}})
    assert client.put_model(name, as_dict).version == 1
    assert client.export(client.put_model(name, {"entries": [ranged]}).model, "mlir").data.startswith(
        b"module"
    )
    assert [each.version for each in client.versions(name)] == [2, 1]

    client.observe(name, {"x": np.float32([[np.nan, 1]])}, axis=1)
    (summary,) = client.get_calibration(name).tensors
    assert summary.channels.min == [np.inf, 1]
    client.merge(f"{name}2", [summary])
    assert client.get_calibration(f"{name}2").tensors == [summary]


def test_lists_are_walked_past_their_first_page(client, name, monkeypatch):
    for suffix in "abc":
        client.put_model(name + suffix, {})
    whole = client.list_models
    monkeypatch.setattr(client, "list_models", lambda page_size, **rest: whole(2, **rest))
    assert [each.name for each in client.models() if name in each.name] == [name + suffix for suffix in "abc"]


ARRAYS = {
    "f32": X,
    "f64": X.astype("f8"),
    "f16": X.astype("f2"),
    "bf16": X.astype(ml_dtypes.bfloat16),
    "big-endian": X.astype(">f4"),
    "transposed": X.T,
    "reversed": X[::-1, ::3],
    "broadcast": np.broadcast_to(X[0], (3, 64)),
    "one of a column": X[:1, 5],
    "scalar": np.float32(1.5),
    "empty": X[:0],
}


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_arrays_of_any_dtype_and_layout_go_there_and_back(client, array):
    params = quantd.Params(scales=[0.25], zero_points=[3])
    expected = np.rint(np.float64(array) * 4)
    quantized = client.quantize(array, params=params)
    np.testing.assert_array_equal(quantized.data, (expected + 3).astype(np.int8), strict=True)
    for back in client.dequantize(quantized), client.fake_quantize(array, params=params).data:
        assert (back.dtype.name, back.shape, back.flags.writeable) == (array.dtype.name, array.shape, True)
        np.testing.assert_array_equal(np.float64(back), expected / 4)


@pytest.mark.parametrize(
    "scheme",
    [{}, {"storage": "u4", "block_size": 24}, {"storage": "f8E4M3FN", "axis": 0, "scale_dtype": "bf16"}],
    ids=str,
)
def test_computed_parameters_are_those_of_the_json_interface(daemon, client, scheme):
    tensor = {"dtype": "f32", "shape": X.shape, "values": X.ravel().tolist()}
    body = {"tensors": [tensor], "scheme": scheme, "measure": True}
    (expected,) = daemon.call("POST /v1/fake-quantize", body).ok().json()["tensors"]
    quantized = client.quantize(X, scheme=scheme, packed=True, measure=True)
    assert quantized.params == quantd.Params(**expected["params"])
    assert (quantized.shape, quantized.clipped, quantized.sqnr_db) == (
        X.shape,
        expected["clipped"],
        expected["sqnr_db"],
    )
    np.testing.assert_array_equal(client.dequantize(quantized).ravel(), np.float32(expected["values"]))


@pytest.mark.parametrize("storage", ["i8", "u4", "i12", "f8E5M2"])
def test_given_parameters_may_be_longer_than_a_url(client, storage):
    x = np.random.default_rng(1).standard_normal((5000, 4), np.float32)
    computed = client.quantize(x, scheme={"storage": storage, "axis": 0})
    sources = [{"params": computed.params}]
    if storage[0] != "f":
        sources.append({"type": client.check_type(params=computed.params).type})
    for source in sources:
        assert client.quantize(x, **source).data.tobytes() == computed.data.tobytes()
        np.testing.assert_array_equal(client.dequantize(computed.data, **source), client.dequantize(computed))
    with pytest.raises(quantd.InvalidArgument, match="zero point"):
        client.quantize(x, params=vars(computed.params) | {"zero_points": [65536] * 5000})
    with pytest.raises(quantd.InvalidArgument, match="more than one"):
        client.quantize(x, params=computed.params, scheme={})


def test_a_dict_keeps_its_order_and_what_is_not_quantized(client, name):
    client.put_model(name, {"entries": [{"name": "norm", "skip": True}, {"name": "w", "scheme": {}}]})
    given = {"w": X, "ids": np.arange(3), "norm": X[0]}
    quantized = client.quantize(given, model=name)
    assert [(key, each.params is None) for key, each in quantized.items()] == [
        ("w", False),
        ("ids", True),
        ("norm", True),
    ]
    assert (quantized["w"].model, quantized["w"].profile) == (f"{name}@1", "onnx")
    assert client.quantize(X, name="w", model=name).params == quantized["w"].params
    back = client.dequantize(quantized | {"bare": np.int8([4])}, params={"scales": [0.5]})
    assert list(back) == [*given, "bare"]
    np.testing.assert_allclose(back["w"], X, atol=0.02)
    assert [back[key].tolist() for key in ("ids", "norm", "bare")] == [[0, 1, 2], X[0].tolist(), [2.0]]


def test_mistakes_are_named(client):
    for call, kind, text in [
        (lambda: client.quantize(np.arange(3), scheme={}), quantd.InvalidArgument, "is i64"),
        (lambda: client.dequantize(X, params={"scales": [1]}), quantd.InvalidArgument, "only codes"),
        (lambda: client.dequantize(client.fake_quantize(X, scheme={})), quantd.InvalidArgument, "only codes"),
        (lambda: client.quantize(X.astype("c8"), scheme={}), TypeError, "complex64"),
        (lambda: client.observe("masked", {"x": np.ma.masked_greater(X, 0)}), TypeError, "masked elements"),
        (lambda: client.quantize(X * np.nan, name="w", scheme={}), quantd.InvalidArgument, '"w".*NaN'),
        (lambda: client.quantize(X, scheme={"axes": 0}), quantd.InvalidArgument, "axes"),
        (lambda: client.quantize(X, sceme={}), quantd.InvalidArgument, "sceme"),
        (
            lambda: client.quantize(X, scheme={"storage": "i8&packed=true"}),
            quantd.InvalidArgument,
            "i8&packed",
        ),
        (lambda: client.quantize({"__metadata__": X}, scheme={}), quantd.InvalidArgument, "clashes"),
        (lambda: client.resolve("none", ["x"]), quantd.NotFound, "none"),
    ]:
        with pytest.raises(kind, match=text):
            call()


def test_a_call_allocates_only_its_result(client):
    large = np.ones((1024, 4096), np.float32)
    tracemalloc.start()
    try:
        result = client.quantize(large, params={"scales": [0.5]})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.data.nbytes <= peak < 1.1 * result.data.nbytes


@pytest.mark.parametrize("storage", ["i4", "u4", "i8", "u8", "i16", "u16"])
def test_onnx_runtime_takes_the_overrides_with_mixed_types(client, name, tmp_path, storage):
    types = {
        "x": f"{storage}:f32, 0.5:3",
        "w": f"{storage}:f32:1, {{0.5:1, 0.25:2, 0.125:3}}",
        "y": "u8:f32, 2.0:200",
    }
    client.put_model(
        name, {"entries": [{"name": key, "type": f"!quant.uniform<{text}>"} for key, text in types.items()]}
    )
    options = {"TensorQuantOverrides": quantd.onnx.overrides(client, name)}
    source, target = save_small_graph(tmp_path / "float.onnx"), tmp_path / "quantized.onnx"
    quantize_static(source, target, Batches("x", [X[:, :8]]), extra_options=options)
    used, dtype = used_params(target), storage.replace("i", "int").replace("u", "uint")
    assert used["x"] == (dtype, [0.5], [3])
    assert used["w"] == (dtype, [0.5, 0.25, 0.125], [1, 2, 3])
    assert used["y"] == ("uint8", [2.0], [200])


def run(*command, **options):
    return subprocess.run(
        command, check=True, text=True, stdout=subprocess.PIPE, timeout=300, **options
    ).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_the_manuals_example_outside_the_checkout(tmp_path, source):
    repository = tmp_path / "repository"
    shutil.copytree(PACKAGE, repository / "clients/python", ignore=shutil.ignore_patterns("__pycache__"))
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    if source == "git":
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        for step in ["init", "-q"], ["add", "."], ["commit", "-qm", "test"]:
            run("git", *identity, *step, cwd=repository)
        package = f"git+file://{repository}#subdirectory=clients/python"
    else:
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository / "clients/python")
        (package,) = tmp_path.glob("quantd-*-py3-none-any.whl")
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(*pip, "--python", python, "install", "--no-compile", package)
    shutil.rmtree(repository)

    report = "import importlib.metadata as m, json; print(json.dumps([quantd.__file__, m.version('quantd')]))"
    with Daemon(tmp_path / "data") as daemon:
        env = {"QUANTD_URL": daemon.url}  # and no PATH, so no protoc
        printed = run(python, "-c", code_blocks("python.md")[0] + report, cwd=tmp_path, env=env).splitlines()
        file, version = json.loads(printed[1])
        assert version == quantd.Client(daemon.url).get_info().version
    assert printed[0].startswith("4096 (64, 4) 2")
    assert Path(file).is_relative_to(tmp_path / "venv") and Path(file).with_name("py.typed").exists()


def test_numpy_users_import_neither_torch_nor_ml_dtypes(daemon):
    code = (
        "import quantd, numpy, sys; quantd.Client().quantize(numpy.ones(3), scheme={}); print(*sys.modules)"
    )
    env = os.environ | {"QUANTD_URL": daemon.url, "PYTHONPATH": str(PACKAGE / "src")}
    assert not {"torch", "ml_dtypes", "onnxruntime"} & set(
        run(sys.executable, "-c", code, env=env, cwd=ROOT).split()
    )


def test_a_quantized_without_a_layout_is_not_handed_back_as_if_dequantized(client):
    packed, scales = np.array([1, 7], np.uint8), np.float32([0.5])
    for tensor, options in [
        (quantd.Quantized(packed, "i4", (4,)), {}),
        (quantd.Quantized(packed, "u8", (2,), scales), {}),
        (quantd.Quantized(packed, "u8", (2,)), {"params": {"scales": [0.5]}}),
    ]:
        with pytest.raises(quantd.InvalidArgument, match="without a layout"):
            client.dequantize(tensor, **options)
    whole = quantd.Quantized(packed, "i4", (4,), scales, np.int8([0]), quantd.Params(storage="i4"))
    assert client.dequantize(whole).tolist() == [0.5, 0, 3.5, 0]
    steps = client.quantize({"steps": packed}, scheme={})
    assert client.dequantize(steps)["steps"].tolist() == [1, 7]
