"""A stored model, for ONNX Runtime's quantizer."""

import json
from typing import Any

import numpy as np
from onnxruntime.quantization import QuantType

from quantd._client import Client


def overrides(client: Client, model: str) -> dict[str, list[dict[str, Any]]]:
    """The "TensorQuantOverrides" of `quantize_static`'s `extra_options`, with each tensor's type."""
    exported = client.export(model, "onnxruntime")
    tensors: dict[str, list[dict[str, Any]]] = json.loads(exported.data)
    for resolved in client.resolve(exported.model, tensors.keys()).tensors:
        assert resolved.params
        storage = resolved.params.storage
        kind = QuantType.from_string(f"Q{'UInt' if storage[0] == 'u' else 'Int'}{storage[1:]}")
        for channel in tensors[resolved.name]:
            channel["scale"] = np.array(channel["scale"], np.float32)
            channel["zero_point"] = np.array(channel["zero_point"])
            channel["quant_type"] = kind
    return tensors
