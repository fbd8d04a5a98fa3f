"""The requests of the soak, each with the reply that it must get."""

import gzip
import json
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy
from model_calls import affine, pin, tensor
from wire import BARE, NPY, SAFETENSORS, head, npy

JSON = "application/json"
NAME = "story-00000000"  # in a story, stands for a new name of the same length
OWN = f"/v1/models/{NAME}"
OWN_CALIBRATION = f"/v1/calibrations/{NAME}"


@dataclass(frozen=True)
class Call:
    call: str
    body: bytes = b""
    content_type: str = JSON
    is_gzipped: bool = False
    status: int = 200
    reply: bytes | None = None  # None: whatever an idle daemon gives

    def head(self, **headers):
        headers |= {"content_encoding": "gzip"} if self.is_gzipped else {}
        return head(self.call, content_type=self.content_type, content_length=len(self.body), **headers)

    def named(self, name):
        body, reply = (text.replace(NAME.encode(), name.encode()) for text in (self.body, self.reply))
        return replace(self, call=self.call.replace(NAME, name), body=body, reply=reply)


def message(call, body, **fields):
    return Call(call, json.dumps(body).encode(), **fields)


def normal(*shape):
    return np.random.default_rng(shape).normal(0, 20, shape).astype(np.float32)


def in_json(name, array):
    return tensor(name, *array.shape) | {"values": array.ravel().tolist()}


DOCUMENT = {
    "entries": [
        affine("input", 0.5),
        affine("conv", 0.25, 0.125),
        {"name": "bias", "bias_of": {"input": "input", "weight": "conv"}},
        {"name_regex": r"^layers\.\d+$", "scheme": {"storage": "i4", "block_size": 32}},
    ],
    "tensors": [tensor("input"), tensor("conv", 2, 4), tensor("bias", 2), tensor("layers.0", 64, 64)],
}
TANGLED = {"entries": [{"name_regex": "^(a|aa)+$", "skip": True}]}
CHECKPOINT = safetensors.numpy.save({f"layers.{index}": normal(128 + index, 1024) for index in range(4)})
BATCH = normal(64, 256)


def tensor_calls():
    """Where parameters are given, NumPy says what the reply is."""
    large, small = normal(1024, 1024), normal(16, 64)
    codes = np.rint(large * 2).clip(-128, 127).astype(np.int8)
    given = "params.scales=0.5&shape=1024,1024"
    by_model = message(
        "POST /quantd.v1.Quantd/Quantize", {"model": "fixed", "tensors": [in_json("input", small)]}
    )
    searched = "scheme.method=mse&scheme.storage=i4&scheme.block_size=32"
    return [
        Call(f"POST /v1/quantize?dtype=f32&{given}", large.tobytes(), BARE, reply=codes.tobytes()),
        Call(
            f"POST /v1/dequantize?dtype=i8&{given}",
            codes.tobytes(),
            BARE,
            reply=(codes * np.float32(0.5)).tobytes(),
        ),
        Call("POST /v1/quantize?scheme.axis=1", npy(np.asfortranarray(normal(700, 900))), NPY),
        Call("POST /v1/quantize?model=fixed&packed=true", CHECKPOINT, SAFETENSORS),
        Call("POST /v1/fake-quantize?scheme.storage=f8E4M3FN&scheme.symmetric=true", CHECKPOINT, SAFETENSORS),
        Call(f"POST /v1/quantize?{searched}", CHECKPOINT, SAFETENSORS),
        Call(f"POST /v1/fake-quantize?{searched}", npy(large), NPY),
        message(
            "POST /v1/fake-quantize", {"scheme": {"axis": 0}, "tensors": [in_json("x", normal(64, 512))]}
        ),
        by_model,
        replace(by_model, body=gzip.compress(by_model.body), is_gzipped=True),
    ]


def slow_calls():
    """The daemon moves tensors as fast as a client can, so a regex that backtracks has to keep it busy."""
    names = [f"{'a' * 24}-{index}" for index in range(60)]
    return [
        message("POST /v1/models/tangled/resolve", {"names": names, "allow_missing": True}),
        message("POST /v1/models/tangled/check", {"tensors": [tensor(name) for name in names]}),
    ]


def model_calls():
    return [
        message("POST /v1/models/fixed/resolve", {"names": ["bias", *(f"layers.{n}" for n in range(200))]}),
        message("POST /v1/models/fixed/check", {"target": "tflite"}),
        message("POST /v1/types/check", {"type": "!quant.uniform<i8:f32:1, {0.5:1, 0.25}>"}),
        Call("GET /v1/models/fixed"),
    ]


def bad_calls():
    spoiled = normal(512, 1024)
    spoiled[-1, -1] = np.nan
    return [
        Call("POST /v1/quantize?params.scales=1", npy(spoiled), NPY, status=400),
        Call("POST /v1/quantize?model=fixed", CHECKPOINT[:-5], SAFETENSORS, status=400),
        Call("POST /v1/quantize?unknown=1", CHECKPOINT, SAFETENSORS, status=400),
        Call("POST /v1/quantize", b'{"tensors": [{"values": [1,', status=400),
        Call("POST /v1/quantize", b"\xff" * 50_000, "application/x-protobuf", status=400),
        Call("POST /v1/quantize", b"text", "text/plain", status=415),
        message("POST /v1/models/fixed/resolve", {"names": ["inpt"]}, status=404),
        message("PUT /v1/models/fixed?if_version=7", {}, status=409),
    ]


def model_story():
    """Each step leans on those before it, and the last leaves nothing behind."""
    fixed = {"entries": DOCUMENT["entries"][:3], "tensors": DOCUMENT["tensors"][:3]}
    return [
        message(f"PUT {OWN}?if_version=0", fixed),
        message(f"PUT {OWN}/labels/prod", {"version": 1}),
        message(f"POST {OWN}/force", {"tensors": [pin("input", 2)], "if_version": 1}),
        message(f"POST {OWN}/resolve", {"names": ["input", "bias"]}),
        Call(f"GET {OWN}/diff?against=@prod"),
        Call(f"GET {OWN}/export?format=mlir"),
        message(f"POST {OWN}/unforce", {"names": ["input"], "if_version": 2}),
        Call(f"DELETE {OWN}/labels/prod"),
        Call(f"DELETE {OWN}"),
    ]


def calibration_story():
    return [
        Call(f"POST {OWN_CALIBRATION}/observe?name=x", npy(BATCH), NPY),
        message(f"POST {OWN_CALIBRATION}/observe", {"tensors": [in_json("x", normal(4, 256))]}),
        message(f"POST {OWN_CALIBRATION}/merge", {"tensors": [{"name": "x", "nonfinite": 3}]}),
        Call(f"GET {OWN_CALIBRATION}"),
        message(
            f"POST {OWN_CALIBRATION}/solve", {"scheme": {"method": "entropy"}, "model": f"{NAME}-solved"}
        ),
        Call(f"GET {OWN_CALIBRATION}/report"),
        Call(f"DELETE {OWN_CALIBRATION}"),
        Call(f"DELETE {OWN}-solved"),
    ]


def shared_batch(number):
    return Call(f"POST /v1/calibrations/shared/observe?batch_id={number}", npy(BATCH), NPY)


STORIES = [model_story, calibration_story]
