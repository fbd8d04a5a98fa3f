"""Short ways to call a calibration, and a summary made with NumPy alone from the manual's description."""

import base64
from urllib.parse import quote, urlencode

import numpy as np
import safetensors.numpy

DTYPES = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}


def message(name, values, dtype="f32"):
    return {"name": name, "dtype": dtype, "shape": np.shape(values), "values": np.ravel(values).tolist()}


class Calibration:
    def __init__(self, daemon, name):
        self.daemon = daemon
        self.path = f"/v1/calibrations/{quote(name, safe='')}"

    def call(self, method, suffix="", body=None, content_type="application/json", /, **query):
        query_text = urlencode(query, doseq=True)
        return self.daemon.call(f"{method} {self.path}{suffix}?{query_text}", body, content_type)

    def send(self, *tensors, **fields):
        return self.call("POST", "/observe", {"tensors": tensors, **fields})

    def observe(self, values, name="x", **query):
        shape = ",".join(map(str, values.shape))
        query |= {"name": name, "dtype": DTYPES[values.dtype.name], "shape": shape}
        return self.call("POST", "/observe", values.tobytes(), "application/octet-stream", **query)

    def observe_all(self, arrays, **query):
        body = safetensors.numpy.save(arrays)
        return self.call("POST", "/observe", body, "application/x-safetensors", **query)

    def merge(self, *summaries, **query):
        return self.call("POST", "/merge", {"tensors": summaries}, **query)

    def summaries(self, **query):
        return self.call("GET", **query).ok().json()["tensors"]

    def solve(self, scheme=None, **fields):
        return self.call("POST", "/solve", {"scheme": scheme, **fields})

    def solved(self, scheme=None, **fields):
        return self.solve(scheme, **fields).ok().json()["tensors"]

    def report(self, **query):
        return self.call("GET", "/report", **query).ok().body.decode()


def leb128(number):
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def expected_summary(values, name="x"):
    values = values.astype(np.float32).ravel()
    finite = values[np.isfinite(values)]
    kept = finite[(finite >= np.float32(-3e38)) & (finite != -65504)]
    bits = kept[kept != 0].view(np.uint32)
    top = int(np.abs(kept).max(initial=0).view(np.uint32)) >> 23
    is_coarse = (bits >> 23 & 0xFF).astype(int) < top - 3
    keys, counts = np.unique(np.where(is_coarse, bits >> 16 << 4, bits >> 12), return_counts=True)
    numbers = np.stack([np.diff(keys, prepend=0), counts], axis=1).ravel().tolist()
    return {
        "name": name,
        "count": len(kept),
        "nonfinite": len(values) - len(finite),
        "ignored": len(finite) - len(kept),
        "zeros": len(kept) - len(bits),
        "low_bits": int(np.bitwise_or.reduce(bits)) & 0xFFFF,
        "bins": base64.b64encode(b"".join(map(leb128, numbers))).decode(),
        "keys": [],
        "counts": [],
    } | ({"min": float(str(kept.min())), "max": float(str(kept.max()))} if len(kept) else {})
