"""Tensors as a request, and a reply as arrays. Both are safetensors files."""

import dataclasses
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from quantd import _arrays, _json
from quantd._transport import Body, Piece, Reply
from quantd.errors import InvalidArgument
from quantd.messages import Params

Array = TypeVar("Array")
SAFETENSORS = "application/x-safetensors"
METADATA, PARAMS_KEY = "__metadata__", "quantd.v1"
PACKED_BITS = {"i2": 2, "u2": 2, "i4": 4, "u4": 4}


@dataclasses.dataclass(eq=False)
class Quantized(Generic[Array]):
    """A quantized or fake-quantized tensor. Its arrays are of the input's kind, and on its device.

    A tensor that passed through unchanged has only `data`, `dtype` and `shape`.
    """

    data: Array  # if packed, one row of bytes
    dtype: str
    shape: tuple[int, ...]
    scales: Array | None = None  # of shape (), (channels,) or `layout.scale_shape`
    zero_points: Array | None = None
    layout: Params | None = None  # the parameters but for those two, which may be long
    clipped: int = 0
    sqnr_db: float | None = None
    model: str = ""
    profile: str = ""

    @property
    def params(self) -> Params | None:
        """All parameters, as lists."""
        if self.layout is None:
            return None
        scales, zero_points = (_listed(array) for array in (self.scales, self.zero_points))
        return dataclasses.replace(self.layout, scales=scales, zero_points=list(map(int, zero_points)))


def _listed(array: Any) -> list[Any]:
    return list(array.reshape(-1).tolist())


def container_of(storage: object) -> _arrays.Dtype:
    """The integers that hold a storage type's codes, or are as wide."""
    codes = re.fullmatch(r"([iu])(\d+)", str(storage))
    width = next((bits for bits in (8, 16) if not codes or int(codes[2]) <= bits), 32)
    return _arrays.BY_NAME[f"{codes[1] if codes else 'i'}{width}"]


def checked(name: str, tensor: Any) -> Quantized[Any]:
    """An array or a Quantized, as the latter."""
    if isinstance(tensor, Quantized):
        return dataclasses.replace(tensor, data=_arrays.checked(name, tensor.data))
    array = _arrays.checked(name, tensor)
    return Quantized(array, _arrays.dtype_of(array).name, tuple(array.shape))


def give_params(name: str, tensor: Quantized[Any], params: Mapping[str, Any], takes_codes: bool) -> None:
    """Gives a tensor its own parameters, for when they are too long for a query."""
    dtype = _arrays.dtype_of(array := tensor.data)
    if tensor.layout or (dtype in _arrays.REALS) == takes_codes:
        return
    rest = dict(params)
    tensor.scales = _arrays.numbers(rest.pop("scales", []))
    given = _arrays.numbers(rest.pop("zero_points", []))
    given = given if given.size else np.zeros(tensor.scales.size)
    storage = rest.get("storage") or (dtype.name if takes_codes else "i8")
    with np.errstate(invalid="ignore"):
        tensor.zero_points = given.astype(container_of(storage).python)
    if not np.array_equal(tensor.zero_points, given):
        raise InvalidArgument(f'tensor "{name}": each zero point must be an integer within {storage}')
    if storage.startswith("f8") and storage in _arrays.BY_NAME:
        memory = tensor.zero_points.view(np.uint8)
        tensor.zero_points = _arrays.view(memory, _arrays.BY_NAME[storage], [-1], _arrays.device_of(array))
    if unknown := rest.keys() - vars(Params()).keys():
        raise InvalidArgument(f'params has no field "{unknown.pop()}"')
    tensor.layout = Params(**_json.plain(rest))


def request(tensors: Mapping[str, Quantized[Any]]) -> Body:
    """Each tensor is sent from where it lies, and copied only if it must be."""
    arrays: dict[str, Any] = {}
    listed = []
    for name, tensor in tensors.items():
        parts = {name: tensor.data}
        if tensor.layout:
            # Parameters go first, so that the daemon can work on the elements as they arrive.
            parts = {f"{name}_scale": tensor.scales, f"{name}_zero_point": tensor.zero_points} | parts
            listed.append(
                {"name": name, "dtype": tensor.dtype, "shape": tensor.shape, "params": tensor.layout}
            )
        for key, part in parts.items():
            if key in arrays or key == METADATA:
                raise InvalidArgument(f'the name "{key}" clashes with one that a request needs; rename it')
            arrays[key] = _arrays.checked(key, part)

    header: dict[str, Any] = {}
    if listed:
        header[METADATA] = {PARAMS_KEY: json.dumps({"tensors": _json.plain(listed)})}
    end = 0
    for name, array in arrays.items():
        start, end = end, end + _arrays.size_of(array)
        header[name] = {
            "dtype": _arrays.dtype_of(array).stored,
            "shape": array.shape,
            "data_offsets": (start, end),
        }
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % 64)

    def pieces() -> Iterator[Piece]:
        yield len(text).to_bytes(8, "little") + text
        yield from (_arrays.bytes_of(array) for array in arrays.values() if _arrays.size_of(array))

    return Body(SAFETENSORS, 8 + len(text) + end, pieces)


def receive(
    request: Mapping[str, Quantized[Any]], rooms: Mapping[str, np.ndarray[Any, Any]], reply: Reply
) -> dict[str, Quantized[Any]]:
    """Reads each tensor straight into the memory of its array, unless the daemon has put it in its room."""
    header = json.loads(reply.read(int.from_bytes(reply.read(8), "little")))
    described = json.loads(header.pop(METADATA, {}).get(PARAMS_KEY, "{}"))
    listed = {fields["name"]: fields for fields in described.get("tensors", [])}
    memory = {}
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        start, end = entry["data_offsets"]
        memory[name] = np.empty(end - start, np.uint8)
        reply.fill(memory[name].data)
    for name, room in rooms.items():
        shape, dtype = request[name].shape, listed.get(name, {}).get("dtype")
        if dtype in PACKED_BITS:
            shape = (-(-math.prod(shape) * PACKED_BITS[dtype] // 8),)
        header[name]["shape"] = shape
        memory[name] = room[: math.prod(shape) * _arrays.BY_STORED[header[name]["dtype"]].size]

    def array(name: str, device: Any) -> Any:
        return _arrays.view(
            memory.pop(name), _arrays.BY_STORED[header[name]["dtype"]], header[name]["shape"], device
        )

    results = {}
    for name, given in request.items():
        data = array(name, device := _arrays.device_of(given.data))
        results[name] = tensor = Quantized(data, _arrays.dtype_of(data).name, tuple(data.shape))
        if fields := listed.get(name):
            tensor.dtype, tensor.shape = fields["dtype"], tuple(fields["shape"])
            tensor.scales = array(f"{name}_scale", device)
            tensor.zero_points = array(f"{name}_zero_point", device)
            tensor.layout, tensor.clipped = _json.message(Params, fields["params"]), fields["clipped"]
            tensor.sqnr_db = float(fields["sqnr_db"]) if "sqnr_db" in fields else None
            tensor.model, tensor.profile = described["model"], described["profile"]
    return results
