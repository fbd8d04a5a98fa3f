"""The daemon gives the bits of ONNX Runtime and of torch."""

import base64

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from harness import needs_torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization.quant_utils import compute_scale_zp, get_qmin_qmax_for_qType

SHAPE = (37, 200)
# ONNX's attributes, the shape of the scales, and quantd's fields.
LAYOUTS = {
    "per-tensor": ({}, (), {}),
    "first axis": ({"axis": 0}, (37,), {"axis": 0}),
    "last axis": ({"axis": 1}, (200,), {"axis": 1}),
    "short last blocks": ({"axis": 1, "block_size": 32}, (37, 7), {"block_shape": [1, 32]}),
    "blocks of rows": ({"axis": 0, "block_size": 16}, (3, 200), {"block_shape": [16, 1]}),
}
STORAGE = {
    "i4": ml_dtypes.int4,
    "u4": ml_dtypes.uint4,
    "i8": np.int8,
    "u8": np.uint8,
    "i16": np.int16,
    "u16": np.uint16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
}


def send(daemon, route, values, **fields):
    tensor = {"name": "x", "dtype": "f32", "shape": values.shape, "data": base64.b64encode(values).decode()}
    return daemon.call(f"POST /v1/{route}", {"tensors": [tensor], **fields}).ok().json()["tensors"][0]


def data_of(tensor, dtype):
    return np.frombuffer(base64.b64decode(tensor["data"]), dtype).reshape(tensor["shape"])


def sample(storage, layout):
    """Values within two units in the last place of a tie, some of them out of range, and their parameters."""
    random = np.random.default_rng(1)
    attributes, shape, fields = LAYOUTS[layout]
    scales = np.exp(random.uniform(-8, 3, shape)).astype(np.float32)
    if storage.startswith("f"):
        zero_points = np.zeros(shape, np.int64)
        steps = np.ldexp(random.integers(-31, 32, SHAPE), random.integers(-19, 12, SHAPE))
    else:
        bounds = ml_dtypes.iinfo(STORAGE[storage])
        zero_points = np.asarray(random.integers(bounds.min, bounds.max + 1, shape))
        steps = random.integers(-(2**bounds.bits), 2**bounds.bits, SHAPE) // 2 + 0.5
    spread = scales[:, None] if layout == "first axis" else scales
    if "block_size" in attributes:
        spread = scales.repeat(attributes["block_size"], attributes["axis"])[: SHAPE[0], : SHAPE[1]]
    values = (steps * spread * (1 + random.integers(-2, 3, SHAPE) * 2.0**-24)).astype(np.float32)
    params = {"scales": scales.ravel().tolist(), "zero_points": zero_points.ravel().tolist()}
    return values, scales, zero_points, {"storage": storage, **params, **fields}


def onnx_runtime(values, scales, zero_points, attributes):
    """The codes, as floats, and what they dequantize to."""
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"], **attributes),
        helper.make_node("DequantizeLinear", ["q", "one"], ["codes"]),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["y"], **attributes),
    ]
    x, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE) for name in ("x", "codes", "y")
    )
    constants = {"s": scales, "z": zero_points, "one": np.ones((), np.float32)}
    graph = helper.make_graph(
        nodes, "peer", [x], outputs, [numpy_helper.from_array(v, k) for k, v in constants.items()]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": values})


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("storage", STORAGE)
def test_onnx_runtime_codes(daemon, storage, layout):
    values, scales, zero_points, params = sample(storage, layout)
    codes, reals = onnx_runtime(values, scales, zero_points.astype(STORAGE[storage]), LAYOUTS[layout][0])
    quantized = send(daemon, "quantize", values, params=params)
    ours = data_of(quantized, STORAGE[quantized["dtype"]])
    np.testing.assert_array_equal(ours.astype(np.float32), codes)
    back = daemon.call("POST /v1/dequantize", {"tensors": [quantized]}).ok().json()["tensors"][0]
    assert data_of(back, np.float32).tobytes() == reals.tobytes()


def ranges():
    """One range a row: tiny to huge, some of one sign, and many whose zero point is a tie."""
    random = np.random.default_rng(2)
    ends = np.where(
        random.random((600, 1)) < 0.5, random.integers(-3, 4, (600, 2)), random.normal(size=(600, 2))
    )
    return np.sort(ends * 10.0 ** random.uniform(-42, 36, (600, 1))).astype(np.float32)


def solved(daemon, storage, symmetric, profile):
    scheme = {"storage": storage, "symmetric": symmetric, "axis": 0}
    params = send(daemon, "quantize", ranges(), scheme=scheme, profile=profile)["params"]
    return list(zip(np.float32(params["scales"]).tolist(), params["zero_points"], strict=True))


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("storage", ["i4", "u4", "i8", "u8", "i16", "u16"])
def test_onnx_runtime_scales(daemon, storage, symmetric):
    code_type = helper.np_dtype_to_tensor_dtype(np.dtype(STORAGE[storage]))
    bounds = get_qmin_qmax_for_qType(code_type, symmetric=symmetric)
    theirs = [compute_scale_zp(np.array(low), np.array(high), *bounds, symmetric) for low, high in ranges()]
    for profile in ["onnx-1.31", "onnx"] if symmetric else ["onnx-1.31"]:
        assert solved(daemon, storage, symmetric, profile) == [(float(s), int(zero)) for zero, s in theirs]


@pytest.mark.parametrize("layout", ["per-tensor", "first axis", "last axis"])
@pytest.mark.parametrize("storage", ["i4", "i8", "u8", "i16"])
@needs_torch
def test_torch_fake_quantize(daemon, storage, layout):
    import torch

    values, scales, zero_points, params = sample(storage, layout)
    bounds = ml_dtypes.iinfo(STORAGE[storage])
    arguments = torch.tensor(values), torch.tensor(scales), torch.tensor(zero_points, dtype=torch.int32)
    if "axis" in params:
        theirs = torch.fake_quantize_per_channel_affine(*arguments, params["axis"], bounds.min, bounds.max)
    else:
        theirs = torch.fake_quantize_per_tensor_affine(*arguments, bounds.min, bounds.max)
    ours = data_of(send(daemon, "fake-quantize", values, params=params, profile="torch"), np.float32)
    np.testing.assert_array_equal(ours, theirs.numpy())


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("storage", ["i4", "u4", "i8", "u8"])
@needs_torch
def test_torch_scales(daemon, storage, symmetric):
    import torch

    bounds = ml_dtypes.iinfo(STORAGE[storage])
    observer = torch.ao.quantization.PerChannelMinMaxObserver(
        dtype=torch.int8 if bounds.min else torch.uint8,
        qscheme=torch.per_channel_symmetric if symmetric else torch.per_channel_affine,
        **({"quant_min": bounds.min, "quant_max": bounds.max} if bounds.bits < 8 else {}),
    )
    observer(torch.tensor(ranges()))
    scales, zero_points = observer.calculate_qparams()
    assert solved(daemon, storage, symmetric, "torch") == list(
        zip(scales.tolist(), zero_points.tolist(), strict=True)
    )
