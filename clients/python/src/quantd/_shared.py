"""One attempt at a call with its tensors in shared memory, where that is faster than the socket."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from quantd import _arrays, _protobuf, _tensors, errors
from quantd._regions import Bytes, Pool, Span, Use, aligned
from quantd._tensors import Quantized
from quantd._transport import Body, Deadline, Reply, Transport

Result = TypeVar("Result")
LEAST_BYTES = 1 << 20
MOST_SCALES, LEAST_BLOCK = 1 << 20, 128  # more given scales, or denser ones, are faster in a file
_NEITHER_REAL_NOR_CODES = ("i64", "u64", "bool")


def _most_result_bytes(route: str, fields: Mapping[str, Any], tensor: Quantized[Any]) -> int:
    """Of one element. What a model or a type says is not known here."""
    own = _arrays.dtype_of(tensor.data).size
    rule = vars(tensor.layout) if tensor.layout else fields.get("params", fields.get("scheme"))
    if route == "fake-quantize":
        return own
    if route == "quantize":
        return _tensors.container_of(rule.get("storage")).size if isinstance(rule, dict) else max(own, 4)
    real = fields.get("output_dtype") or (rule.get("expressed") or "f32" if isinstance(rule, dict) else "f64")
    return max(own, _arrays.BY_NAME.get(str(real), _arrays.BY_NAME["f64"]).size)


class SharedCall:
    """`convert` and `observe` give None where the call is to go over the socket instead."""

    def __init__(
        self, transport: Transport, pool: Pool, target: str, tensors: Mapping[str, Quantized[Any]]
    ) -> None:
        self._transport, self._pool, self._target, self._tensors = transport, pool, target, tensors

    def observe(self, deadline: Deadline) -> Any:
        if not self._suits(takes_codes=False) or (inputs := self._inputs(deadline)) is None:
            return None
        return self._attempt(inputs, {}, None, Reply.json, deadline)

    def convert(
        self, route: str, fields: Mapping[str, Any], deadline: Deadline
    ) -> dict[str, Quantized[Any]] | None:
        if not self._suits(takes_codes=route == "dequantize") or (inputs := self._inputs(deadline)) is None:
            return None
        sizes = {
            name: math.prod(tensor.shape) * _most_result_bytes(route, fields, tensor)
            for name, tensor in self._tensors.items()
        }
        rooms = self._rooms(sizes, Use.RESULTS, deadline) or {}  # without them, the reply has the elements
        read = functools.partial(_tensors.receive, self._tensors, rooms)
        return self._attempt(inputs, rooms, _tensors.SAFETENSORS, read, deadline)

    def _suits(self, takes_codes: bool) -> bool:
        """Only a file passes tensors of other kinds through."""
        if not self._pool.is_possible:
            return False
        tensors = self._tensors.values()
        dtypes = {_arrays.dtype_of(tensor.data) for tensor in tensors}
        scales = sum(math.prod(getattr(tensor.scales, "shape", ())) for tensor in tensors)
        return (
            sum(_arrays.size_of(tensor.data) for tensor in tensors) >= LEAST_BYTES
            and all((dtype in _arrays.REALS) != takes_codes for dtype in dtypes)
            and not any(dtype.name in _NEITHER_REAL_NOR_CODES for dtype in dtypes)
            and scales <= min(MOST_SCALES, sum(math.prod(tensor.shape) for tensor in tensors) // LEAST_BLOCK)
        )

    def _rooms(self, sizes: Mapping[str, int], use: Use, deadline: Deadline) -> dict[str, Bytes] | None:
        starts = [0, *itertools.accumulate(map(aligned, sizes.values()))]
        if (memory := self._pool.try_to_take(starts.pop() or 1, use, deadline)) is None:
            return None
        return {
            name: memory[start:][:size] for start, (name, size) in zip(starts, sizes.items(), strict=True)
        }

    def _find(self, array: Any) -> Span | None:
        address = _arrays.address_of(array)
        return None if address is None else self._pool.find(address, _arrays.size_of(array))

    def _inputs(self, deadline: Deadline) -> dict[str, Any] | None:
        """The arrays, or for those that lie elsewhere, copies."""
        arrays = {name: tensor.data for name, tensor in self._tensors.items()}
        sizes = {name: _arrays.size_of(array) for name, array in arrays.items() if not self._find(array)}
        if (rooms := self._rooms(sizes, Use.COPIES, deadline) if sizes else {}) is None:
            return None
        for name, room in rooms.items():
            _arrays.copy_to(room, arrays[name])
        return arrays | rooms

    def _spans(self, arrays: Mapping[str, Any]) -> dict[str, Span]:
        return {name: span for name, array in arrays.items() if (span := self._find(array))}

    def _attempt(
        self,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Bytes],
        accept: str | None,
        read: Callable[[Reply], Result],
        deadline: Deadline,
    ) -> Result | None:
        sources, targets = self._spans(inputs), self._spans(outputs)
        if len(sources) + len(targets) < len(inputs) + len(outputs):  # the daemon has just gone
            return None
        regions = {span.region for span in (*sources.values(), *targets.values())}
        message = _protobuf.request(self._tensors, sources, targets)
        body = Body("application/x-protobuf", len(message), lambda: [message], accept)
        try:
            return self._transport.attempt(self._target, body, read, deadline)
        except errors.InvalidArgument:
            raise
        except errors.NotFound as error:
            if "no such region" not in str(error):
                raise
            for region in regions:
                region.end()
            return None
        except BaseException:
            for region in regions:  # the daemon may still be at work in them
                region.is_retired = True
            raise
