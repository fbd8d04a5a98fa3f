"""Tensors in shared memory as a protobuf request, where scales cost a copy and not their digits."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from quantd import _arrays
from quantd._regions import Span
from quantd._tensors import Quantized


def varints(integers: Any) -> bytes:
    """LEB128, with negative numbers in 64 bits."""
    values = np.asarray(integers, np.int64).view(np.uint64)
    shifts = np.arange(0, int(values.max(initial=1)).bit_length(), 7, dtype=np.uint64)
    rests = values[:, None] >> shifts
    groups = rests.astype(np.uint8) & 127 | (rests > 127).view(np.uint8) << 7
    return bytes(groups[(rests > 0) | (shifts == 0)].tobytes())


def _varint(number: int) -> Iterator[int]:
    number %= 1 << 64
    while number > 127:
        yield number & 127 | 128
        number >>= 7
    yield number


def _message(*fields: bytes | str | int | None) -> bytes:
    """The fields are numbered from 1, as in proto/quantd/v1/tensors.proto."""
    parts = []
    for number, field in enumerate(fields, 1):
        if isinstance(field, bytes | str):
            data = field.encode() if isinstance(field, str) else field
            parts += [bytes([number << 3 | 2, *_varint(len(data))]), data]
        elif field is not None:
            parts.append(bytes([number << 3, *_varint(int(field))]))
    return b"".join(parts)


def _sizes(sizes: Any) -> bytes | None:
    return bytes(byte for size in sizes for byte in _varint(int(size))) or None


def _params(tensor: Quantized[Any]) -> bytes | None:
    if not (layout := tensor.layout):
        return None
    return _message(
        *(layout.storage, layout.storage_min, layout.storage_max, layout.expressed),
        *(_arrays.numbers(tensor.scales).tobytes(), varints(_arrays.numbers(tensor.zero_points))),
        *(layout.axis, _sizes(layout.block_shape), _sizes(layout.scale_shape)),
    )


def _span(span: Span | None) -> bytes | None:
    return _message(span.region.id, span.offset, span.size) if span else None


def request(
    tensors: Mapping[str, Quantized[Any]], inputs: Mapping[str, Span], outputs: Mapping[str, Span]
) -> bytes:
    """Every request with tensors has them as its first field. The query gives the others."""
    return b"".join(
        _message(
            _message(
                *(name, tensor.dtype, _sizes(tensor.shape), None, None, _params(tensor), None, None),
                *(_span(inputs[name]), _span(outputs.get(name))),
            )
        )
        for name, tensor in tensors.items()
    )
