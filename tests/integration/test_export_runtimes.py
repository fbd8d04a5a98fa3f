"""The onnxruntime and litert exports, loaded by those tools."""

import sys

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import quantizer, recipe
from ai_edge_quantizer.utils import calibration_utils
from flatbuffers import Builder
from model_calls import NARROW, U8, Model, affine, pin, tensor
from onnx_graphs import WEIGHTS, save_small_graph, used_params
from onnxruntime.quantization import static_quantize_runner

pytestmark = pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")

REFUSED = (400, "failed_precondition")
BIAS = {"name": "b", "bias_of": {"input": "x", "weight": "w"}}
CHANNELS = [0.031, 0.027, 0.019]


@pytest.fixture
def model(daemon, name):
    return Model(daemon, name)


def export(model, file_format):
    return model.call("GET", f"/export?format={file_format}")


def f32(*scales):
    return np.float32(scales).tolist()


def typed(text):
    return {"name": "w", "type": f"!quant.uniform<{text}>"}


def run_file_runner(model, folder, monkeypatch):
    (folder / "test_data_set_0").mkdir()
    onnx.save_tensor(
        onnx.numpy_helper.from_array(np.ones((1, 8), "f4")), folder / "test_data_set_0/input_0.pb"
    )
    (folder / "overrides.json").write_bytes(export(model, "onnxruntime").ok().body)
    files = ["-i", save_small_graph(folder / "float.onnx"), "-o", folder / "int8.onnx"]
    files += ["--tensor_quant_overrides", folder / "overrides.json"]
    types = ["--activation_type", "quint8", "--weight_type", "qint8"]
    monkeypatch.setattr(sys, "argv", ["runner", *map(str, files), *types])
    static_quantize_runner.main()
    return used_params(folder / "int8.onnx")


def test_onnx_runtimes_file_runner_ends_up_with_the_models_parameters(model, tmp_path, monkeypatch):
    entries = [
        affine("x", 0.1, zero_point=200, meta=U8),
        affine("w", *CHANNELS, meta=NARROW | {"quantize_axis": 1}),
        BIAS,
        affine("^[ry]$", 0.3, key="name_regex", meta=U8),
        affine("not_in_the_graph", 1),
    ]
    model.put(entries, tensors=[{"name": name} for name in "xwbry"]).ok()
    model.force(pin("y", 0.7, 131)).ok()
    used = run_file_runner(model, tmp_path, monkeypatch)
    assert used["x"] == ("uint8", f32(0.1), [200])
    assert used["w"] == ("int8", f32(*CHANNELS), [0, 0, 0])
    assert used["r"] == ("uint8", f32(0.3), [0])
    assert used["y"] == ("uint8", f32(0.7), [131])
    assert used["b_quantized"] == ("int32", f32(*model.params("b")[0]["scales"]), [0, 0, 0])


def test_the_file_runner_fails_on_mixed_types_instead_of_wrapping_them(model, tmp_path, monkeypatch):
    model.put([affine("x", 0.1, meta=U8), affine("y", 0.1, zero_point=-3)]).ok()
    assert export(model, "onnxruntime").json()["y"][0]["quant_type"] == "QInt8"
    with pytest.raises(AttributeError, match="tensor_type"):
        run_file_runner(model, tmp_path, monkeypatch)


def small_tflite():
    """y = x @ w.T + b."""
    graph = schema.SubGraphT(tensors=[], inputs=[0], outputs=[3])
    file = schema.ModelT(version=3, subgraphs=[graph], buffers=[schema.BufferT()])
    for name, shape in {"x": (1, 8), "w": (3, 8), "b": (3,), "y": (1, 3)}.items():
        data = np.frombuffer(WEIGHTS[name].T.tobytes(), np.uint8) if name in WEIGHTS else None
        graph.tensors.append(schema.TensorT(name=name, shape=list(shape), buffer=len(file.buffers)))
        file.buffers.append(schema.BufferT(data=data))
    code = schema.BuiltinOperator.FULLY_CONNECTED
    file.operatorCodes = [schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)]
    operator = schema.OperatorT(inputs=[0, 1, 2], outputs=[3])
    operator.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
    operator.builtinOptions = schema.FullyConnectedOptionsT()
    graph.operators = [operator]
    builder = Builder()
    builder.Finish(file.Pack(builder), b"TFL3")
    return builder.Output()


def quantize_for_litert(model, folder, chosen_recipe):
    (folder / "ranges.json").write_bytes(export(model, "litert").ok().body)
    ranges, _ = calibration_utils.load_calibration_results(str(folder / "ranges.json"))
    result = quantizer.Quantizer(small_tflite(), chosen_recipe).quantize(ranges)
    interpreter = Interpreter(model_content=bytes(result.quantized_model))
    interpreter.allocate_tensors()
    found = {each["name"]: each["quantization_parameters"] for each in interpreter.get_tensor_details()}
    return {name: (each["scales"].tolist(), each["zero_points"].tolist()) for name, each in found.items()}


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("seed", range(5))
def test_ai_edge_quantizer_ends_up_with_the_models_activations(model, tmp_path, bits, seed):
    random = np.random.default_rng(seed)
    scales = f32(*10 ** random.uniform(-4, 1, 2))
    zero_points = [-128, 127] if seed == 0 else random.integers(-128, 128, 2).tolist()
    wanted = {
        name: ([scale], [zero_point if bits == 8 else 0])
        for name, scale, zero_point in zip("xy", scales, zero_points, strict=True)
    }
    meta = {"num_bits": bits}
    model.put([affine(name, s[0], zero_point=z[0], meta=meta) for name, (s, z) in wanted.items()]).ok()
    used = quantize_for_litert(model, tmp_path, getattr(recipe, f"static_wi8_ai{bits}")())
    assert {name: used[name] for name in "xy"} == wanted


def test_ai_edge_quantizer_ends_up_with_the_models_weights_and_bias(model, tmp_path):
    entries = [affine("^[xy]$", 0.1, key="name_regex"), affine("w", *CHANNELS, meta=NARROW), BIAS]
    tensors = [tensor("x", 1, 8), tensor("w", 3, 8), tensor("b", 3), tensor("y", 1, 3)]
    model.put(entries, tensors=tensors, forced=[pin("y", 0.3, -7)]).ok()
    used = quantize_for_litert(model, tmp_path, recipe.static_wi8_ai8())
    assert used["w"] == (f32(*CHANNELS), [0, 0, 0])
    assert used["y"] == (f32(0.3), [-7])
    np.testing.assert_allclose(used["b"][0], model.params("b")[0]["scales"], rtol=2**-23)
    assert np.shape(export(model, "litert").json()["model_qsvs"]["x"]["min"]) == (1, 1)


@pytest.mark.parametrize("file_format", ["onnxruntime", "litert"])
def test_names_stay_text_and_the_file_is_always_json(model, file_format):
    name = 'a"\\\n\u00e9'
    model.put([affine(name, 0.5)]).ok()
    reply = export(model, file_format).ok()
    assert reply.headers["Content-Type"] == "application/json"
    assert list(reply.json().get("model_qsvs", reply.json())) == [name]
    export(model, f"{file_format}&encoding=text").fails(400, "invalid_argument", "always json")


NEITHER_HOLDS = [
    ({"name": "w", "skip": True}, "skip"),
    ({"name": "w", "scheme": {}}, "scheme"),
    (affine("w", 0.5, key="name_regex"), "list the model's tensors"),
    (typed("i8:f32:{0:1, 1:2}, {{0.5, 0.25}}"), "blocks"),
    (typed("i8:f16, 0.5"), "f16"),
    (typed("i32:f32, 0.5"), "i32"),
    (typed("i2:f32, 0.5"), "i2"),
    (typed("i8<-63:63>:f32, 0.5"), "-63 to 63"),
]
LITERT_LACKS = [
    (typed("u8:f32, 0.5"), "u8"),
    (typed("i16:f32, 0.5:3"), "zero point"),
    (typed("i8<-127:127>:f32, 0.5:3"), "zero point"),
    (typed("i8:f32:0, {0.5, 0.25}"), "narrow range"),
    (typed("i8<-127:127>:f32:0, {0.5, 0.25}"), "rank"),
    (typed("i8:f32, 1.0e-12"), "too small"),
]


@pytest.mark.parametrize(
    ("file_format", "entry", "text"),
    [("onnxruntime", *case) for case in NEITHER_HOLDS]
    + [("litert", *case) for case in NEITHER_HOLDS + LITERT_LACKS],
)
def test_what_cannot_be_held_is_named(model, file_format, entry, text):
    model.put([affine("x", 0.5), entry]).ok()
    export(model, file_format).fails(*REFUSED, "entries[1]", '"w"', text)


@pytest.mark.parametrize("file_format", ["onnxruntime", "litert"])
def test_a_pinned_bias_is_refused_since_the_tool_would_derive_another(model, file_format):
    model.put([affine("x", 0.5), affine("w", 0.5), BIAS], forced=[pin("b", 0.125)]).ok()
    export(model, file_format).fails(*REFUSED, "forced[0]", "i32")
