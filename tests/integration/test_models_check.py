"""CheckModel: dead entries, shapes, and each target's rules."""

import pytest
from model_calls import NARROW, U8, Model, affine, pin, tensor

TARGETS = ("onnx", "tflite", "mlir", "compressed-tensors")


@pytest.fixture
def model(daemon, name):
    return Model(daemon, name)


def problems(model, **request):
    found = model.call("POST", "/check", request).ok().json()["problems"]
    assert all(problem["message"] for problem in found)
    return [(problem["kind"], problem.get("entry"), problem["tensor"]) for problem in found]


def typed(text):
    return {"type": f"!quant.uniform<{text}>"}


def scheme(**fields):
    return {"scheme": fields}


@pytest.mark.parametrize(
    ("says", "shape", "refused_by"),
    [
        (typed("i8:f32, 0.5"), [2, 4], ""),
        (typed("i8:f32, 0.5:3"), [2, 4], "compressed-tensors"),
        (typed("u8:f32, 0.5:128"), [2, 4], ""),
        (typed("i8<-100:100>:f32, 0.5"), [2, 4], "onnx tflite compressed-tensors"),
        (typed("i8:f64, 0.5"), [2, 4], "onnx tflite compressed-tensors"),
        (typed("i3:f32, 0.5"), [2, 4], "onnx tflite compressed-tensors"),
        (typed("i16:f32, 0.5"), [2, 4], "compressed-tensors"),
        (typed("i16:f32, 0.5:1"), [2, 4], "tflite compressed-tensors"),
        (typed("i32:f32, 0.5:1"), [2, 4], "onnx tflite compressed-tensors"),
        (typed("i8<-127:127>:f32:0, {0.5, 0.25}"), [2, 4], ""),
        (typed("i8<-127:127>:f32:1, {0.5, 0.25}"), [4, 2], "compressed-tensors"),
        (typed("i8<-127:127>:f32:0, {0.5, 0.25}"), [2, 3, 3, 3], "compressed-tensors"),
        (typed("i8<-127:127>:f32:0, {0.5, 0.25:1}"), [2, 4], "tflite"),
        (typed("i8:f32:0, {0.5, 0.25}"), [2, 4], "tflite"),
        (typed("u8:f32:0, {0.5, 0.25}"), [2, 4], "tflite"),
        (typed("i8<-127:127>:f32:{0:1}, {{0.5}, {0.25}}"), [2, 4], ""),
        (typed("i4:f32:{0:1, 1:2}, {{0.5, 0.5}, {0.5, 0.5}}"), [2, 3], "tflite mlir compressed-tensors"),
        (typed("i8:f32:{1:2}, {{0.5, 0.25}}"), [2, 4], "onnx tflite compressed-tensors"),
        (scheme(symmetric=True, axis=0), [2, 4], ""),
        (scheme(axis=0), [2, 4], "tflite"),
        (scheme(storage="i4", symmetric=True, block_size=32), [8, 64], ""),
        (scheme(storage="u4", block_size=32), [8, 64], "tflite"),
        (scheme(storage="i4", symmetric=True, block_size=32, axis=0), [64, 8], "tflite compressed-tensors"),
        (scheme(storage="i4", symmetric=True, block_size=128), [8, 64], "tflite mlir compressed-tensors"),
        (scheme(storage="f8E4M3FN", block_shape=[128, 128]), [256, 256], "onnx tflite mlir"),
        (scheme(storage="f8E4M3FN", block_size=32), [8, 64], "tflite mlir compressed-tensors"),
        (scheme(storage="f8E5M2"), [2, 4], "tflite mlir compressed-tensors"),
        ({"skip": True}, [2, 4], ""),
    ],
)
def test_each_target_refuses_what_it_cannot_run(model, says, shape, refused_by):
    model.put([{"name": "fc.weight", **says}], tensors=[tensor("fc.weight", *shape)]).ok()
    assert {target: problems(model, target=target) for target in TARGETS} == {
        target: [("target", 0, "fc.weight")] if target in refused_by.split() else [] for target in TARGETS
    }


def test_the_weight_of_a_bias_is_held_to_the_rules_for_weights(model):
    others = [affine("x", 1, zero_point=5), {"name": "b", "bias_of": {"input": "x", "weight": "w"}}]
    model.put([affine("w", 1, zero_point=5), *others]).ok()
    assert problems(model, target="tflite") == [("target", 0, "w")]
    model.put([affine("w", 1, meta=NARROW), *others]).ok()
    assert problems(model, target="tflite") == []


def test_without_tensors_each_entry_and_pin_meets_the_target(model):
    entries = [
        {"name_regex": "w", **scheme(block_shape=[2, 2])},
        affine("^x", 1, key="name_regex", meta={"num_bits": 16}),
    ]
    model.put(entries, forced=[pin("x1", 1, 5)]).ok()
    assert problems(model) == []
    assert problems(model, target="tflite") == [("target", 0, ""), ("target", 1, "x1")]


def test_an_entry_lives_through_a_pin_or_a_reference(model):
    entries = [
        affine("source", 1),
        {"name": "copy", "same_as": "source"},
        affine("^p", 1, key="name_regex", meta=U8),
    ]
    pins = [pin("source", 2), pin("p1", 2), pin("p2", 2)]
    model.put([*entries, {"name": "dead", "same_as": "source"}], forced=pins).ok()
    assert problems(model, tensors=[tensor("copy", 1), tensor("p1:0", 1)]) == [
        ("dead_entry", 3, ""),
        ("dead_entry", None, "p2"),
    ]


def test_a_scheme_must_fit_the_shape_where_one_is_given(model):
    model.put([{"name_regex": ".", **scheme(axis=1)}]).ok()
    tensors = [tensor("matrix", 2, 2), tensor("vector", 2), tensor("scalar"), {"name": "unknown"}]
    assert problems(model, tensors=tensors) == [
        ("shape_mismatch", 0, "vector"),
        ("shape_mismatch", 0, "scalar"),
    ]


def test_a_bad_request_is_refused(model):
    model.put([]).ok()
    model.call("POST", "/check", {"target": "tensorrt"}).fails(400, "invalid_argument", "tensorrt", *TARGETS)
    model.call("POST", "/check", {"tensors": [tensor("w", -1)]}).fails(400, "invalid_argument", "tensors[0]")
