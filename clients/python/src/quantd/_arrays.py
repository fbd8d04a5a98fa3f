"""NumPy arrays and torch tensors as bytes, and back. It never imports torch itself."""

import functools
import importlib
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from quantd._copy import copy_on_threads


class Dtype(NamedTuple):
    name: str  # quantd's
    stored: str  # safetensors'
    python: str  # NumPy's, ml_dtypes' and torch's
    size: int


DTYPES = [
    Dtype("f64", "F64", "float64", 8),
    Dtype("f32", "F32", "float32", 4),
    Dtype("f16", "F16", "float16", 2),
    Dtype("bf16", "BF16", "bfloat16", 2),
    Dtype("f8E4M3FN", "F8_E4M3", "float8_e4m3fn", 1),
    Dtype("f8E5M2", "F8_E5M2", "float8_e5m2", 1),
    *(Dtype(f"i{bits}", f"I{bits}", f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)),
    *(Dtype(f"u{bits}", f"U{bits}", f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)),
    Dtype("bool", "BOOL", "bool", 1),
]
REALS = DTYPES[:4]
BY_NAME = {dtype.name: dtype for dtype in DTYPES}
BY_STORED = {dtype.stored: dtype for dtype in DTYPES}
_BY_PYTHON = {dtype.python: dtype for dtype in DTYPES}


def _is_torch(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def checked(name: str, array: Any) -> Any:
    """A torch tensor or a NumPy array, of a dtype that the daemon knows."""
    if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise TypeError(f"tensor {name!r} has masked elements; pass its filled() or compressed()")
    if not _is_torch(array):
        array = np.asarray(array)
    elif array.layout != sys.modules["torch"].strided or array.is_meta or array.is_nested:
        raise TypeError(f"tensor {name!r} must be dense and have values")
    if _name_of(array.dtype) not in _BY_PYTHON:
        raise TypeError(
            f"tensor {name!r} has the dtype {array.dtype}; it must be one of {', '.join(_BY_PYTHON)}"
        )
    return array


def describe(dtype: Any) -> tuple[Dtype, Any]:
    """A dtype of NumPy's or torch's, and the device that `view` takes for that library."""
    is_torch = "torch" in sys.modules and isinstance(dtype, sys.modules["torch"].dtype)
    name = str(dtype).removeprefix("torch.") if is_torch else str(np.dtype(dtype))
    if name not in _BY_PYTHON:
        raise TypeError(f"the dtype is {name}; it must be one of {', '.join(_BY_PYTHON)}")
    return _BY_PYTHON[name], "cpu" if is_torch else None


@functools.cache
def _name_of(dtype: Any) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def dtype_of(array: Any) -> Dtype:
    return _BY_PYTHON[_name_of(array.dtype)]


def device_of(array: Any) -> Any:
    """A torch device, or None for NumPy."""
    return array.device if _is_torch(array) else None


def size_of(array: Any) -> int:
    return math.prod(array.shape) * dtype_of(array).size


def bytes_of(array: Any) -> memoryview:
    """Row-major and little-endian: the array's own memory if it is that already, and else one copy."""
    if _is_torch(array):
        host = array.detach().resolve_neg().contiguous().cpu()
        return memoryview(host.as_strided((host.numel(),), (1,)).view(sys.modules["torch"].uint8).numpy())
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"), order="C")
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def address_of(array: Any) -> int | None:
    """Where the bytes that `bytes_of` gives lie, or None if they take a copy."""
    if _is_torch(array):
        is_plain = array.device.type == "cpu" and array.is_contiguous() and not array.is_neg()
        return array.data_ptr() if is_plain else None
    return array.ctypes.data if array.flags.c_contiguous and array.dtype.byteorder != ">" else None


def copy_to(memory: np.ndarray[Any, Any], array: Any) -> Any:
    """Gives the copy, which is of the array's kind and lies in `memory`."""
    if _is_torch(array):
        return view(memory, dtype_of(array), array.shape, "cpu").copy_(array.detach())
    copy = memory.view(array.dtype.newbyteorder("=")).reshape(array.shape)
    copy_on_threads(copy, array)
    return copy


def numbers(values: Any) -> np.ndarray[Any, Any]:
    """A list or an array of any kind, as one row of f64."""
    if _is_torch(values):
        values = values.detach().cpu().double().numpy()
    return np.asarray(values, np.float64).reshape(-1)


def view(memory: np.ndarray[Any, Any], dtype: Dtype, shape: Sequence[int], device: Any) -> Any:
    """The array that these bytes hold. Unless it goes to another device, it shares their memory."""
    if device is not None:
        torch = sys.modules["torch"]
        kind = getattr(torch, dtype.python)
        flat = (
            torch.from_numpy(memory).view(kind) if memory.size else torch.empty(0, dtype=kind, device="cpu")
        )
        return flat.reshape(shape).to(device)
    if dtype.python.startswith(("bfloat", "float8")):
        try:
            return memory.view(getattr(importlib.import_module("ml_dtypes"), dtype.python)).reshape(shape)
        except ImportError as cause:
            raise ImportError(
                f"NumPy has {dtype.name} only with the package ml_dtypes; install it"
            ) from cause
    return memory.view(dtype.python).reshape(shape)
