"""The main job on a real checkpoint, all-MiniLM-L6-v2, with ONNX Runtime as the reference."""

import os
import subprocess

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from onnx import TensorProto, helper
from onnxruntime.quantization.quant_utils import compute_scale_zp, get_qmin_qmax_for_qType

SAFETENSORS = "application/x-safetensors"


@pytest.fixture(scope="module")
def checkpoint():
    try:
        return hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    except LocalEntryNotFoundError:
        if os.environ.get("CI"):
            raise
        pytest.skip("huggingface.co cannot be reached")


def quantize_linear_by_rows():
    inputs = {"x": TensorProto.FLOAT, "scale": TensorProto.FLOAT, "zero_point": TensorProto.INT8}
    graph = helper.make_graph(
        [helper.make_node("QuantizeLinear", list(inputs), ["codes"], axis=0)],
        "rows",
        [helper.make_tensor_value_info(name, dtype, None) for name, dtype in inputs.items()],
        [helper.make_tensor_value_info("codes", TensorProto.INT8, None)],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return onnxruntime.InferenceSession(model.SerializeToString())


def parameters_by_rows(weights, symmetric):
    rows = weights.reshape(len(weights), -1)
    bounds = get_qmin_qmax_for_qType(TensorProto.INT8, symmetric=symmetric)
    ranges = zip(rows.min(1), rows.max(1), strict=True)
    pairs = [compute_scale_zp(*ends, *bounds, symmetric) for ends in ranges]
    zero_points, scales = zip(*pairs, strict=True)
    return np.array(scales), np.array(zero_points)


@pytest.mark.parametrize(("symmetric", "profile"), [(True, "onnx"), (False, "onnx-1.31")])
def test_per_axis_i8_is_onnx_runtimes_to_the_bit(daemon, checkpoint, symmetric, profile):
    with open(checkpoint, "rb") as file:
        body = file.read()
    query = f"scheme.storage=i8&scheme.axis=0&scheme.symmetric={str(symmetric).lower()}&profile={profile}"
    reply = daemon.call(f"POST /v1/quantize?{query}", body, SAFETENSORS).ok()
    given, got = safetensors.numpy.load(body), safetensors.numpy.load(reply.body)
    np.testing.assert_array_equal(got["embeddings.position_ids"], given.pop("embeddings.position_ids"))
    assert len(given) == 103
    session = quantize_linear_by_rows()
    for name, weights in given.items():
        scales, zero_points = parameters_by_rows(weights, symmetric)
        (codes,) = session.run(None, {"x": weights, "scale": scales, "zero_point": zero_points})
        for suffix, expected in [("_scale", scales), ("_zero_point", zero_points), ("", codes)]:
            np.testing.assert_array_equal(got[name + suffix], expected, name + suffix, strict=True)


def test_4_bit_blocks_go_there_and_back_with_curl(daemon, checkpoint, tmp_path):
    def curl(route, source, target):
        flags = ["-fsS", "-H", f"Content-Type: {SAFETENSORS}", "--data-binary", f"@{source}", "-o", target]
        subprocess.run(["curl", *flags, daemon.url + route], check=True)
        return safetensors.numpy.load_file(target)

    small, back = tmp_path / "small.safetensors", tmp_path / "back.safetensors"
    packed = curl("/v1/quantize?scheme.storage=i4&scheme.block_size=32&packed=true", checkpoint, small)
    restored = curl("/v1/dequantize", small, back)
    given = safetensors.numpy.load_file(checkpoint)
    assert small.stat().st_size < os.path.getsize(checkpoint) / 5
    assert restored.keys() == given.keys()
    np.testing.assert_array_equal(restored["embeddings.position_ids"], given.pop("embeddings.position_ids"))
    for name, weights in given.items():
        blocks = weights.reshape(-1, 32)
        steps = (blocks.max(1).clip(0, None) - blocks.min(1).clip(None, 0)) / 15
        np.testing.assert_allclose(packed[f"{name}_scale"].ravel(), np.where(steps > 1e-37, steps, 1), 1e-6)
        assert restored[name].shape == weights.shape
        error = np.abs(restored[name] - weights).reshape(-1, 32).max(1)
        assert np.all(error <= 0.5001 * packed[f"{name}_scale"].ravel()), name
