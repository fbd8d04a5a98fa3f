"""The client: which calls may be repeated, and the operations that take tensors."""

from __future__ import annotations

import functools
import json
import math
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import length_hint
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload
from urllib.parse import quote

import numpy as np

from quantd import _arrays, _json, _tensors, messages
from quantd._endpoint import Endpoint, FilePath
from quantd._operations import DequantizeOptions, ObserveOptions, Operations, QuantizeOptions
from quantd._regions import Pool, Use
from quantd._shared import SharedCall
from quantd._tensors import Quantized
from quantd._transport import Body, Deadline, Reply, Transport
from quantd.errors import InvalidArgument

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Shaped(Protocol):
    """A NumPy array or a torch tensor."""

    @property
    def ndim(self) -> int: ...


Array = TypeVar("Array", bound=Shaped)
Message = TypeVar("Message")
LONGEST_TYPE, MOST_SCALES = 2000, 100  # in a query, well within what proxies pass
_READS = ("Get", "List", "Check", "Resolve", "Diff", "Export")


def only_reads(operation: str, fields: Mapping[str, object]) -> bool:
    return operation.startswith(_READS) or (operation == "Solve" and not fields.get("model"))


def _with_batch_id(fields: Mapping[str, object]) -> dict[str, object]:
    return {**fields, "batch_id": fields.get("batch_id") or uuid.uuid4().hex}


def _has_long_params(fields: Mapping[str, Any]) -> bool:
    params = fields.get("params")
    if isinstance(params, Mapping | messages.Params):
        scales = _json.fields_of(params).get("scales", ())
        return (math.prod(scales.shape) if hasattr(scales, "shape") else length_hint(scales)) > MOST_SCALES
    return len(str(fields.get("type"))) > LONGEST_TYPE


def _checked(tensors: Mapping[str, Any]) -> dict[str, Quantized[Any]]:
    return {name: _tensors.checked(name, tensor) for name, tensor in tensors.items()}


def _check_passes_through(name: str, tensor: Quantized[Any], is_meant: bool) -> None:
    """A Quantized without a layout comes back as it is, which must not happen to codes."""
    may_be_codes = tensor.dtype in _arrays.BY_NAME and _arrays.BY_NAME[tensor.dtype] not in _arrays.REALS
    if tensor.scales is not None or tensor.dtype in _tensors.PACKED_BITS or (is_meant and may_be_codes):
        raise InvalidArgument(
            f'tensor "{name}" is a Quantized without a layout; give it layout, scales and zero_points, '
            "or pass unpacked codes as a bare array"
        )


def _pages(call: Callable[..., Any]) -> Iterator[Any]:
    yield (page := call(page_size=1000))
    while page.next_page_token:
        yield (page := call(page_size=1000, page_token=page.next_page_token))


class Client(Operations):
    """Calls a quantd daemon. It may be shared by threads, inherited by a fork, and pickled.

    url: http://HOST:PORT, https://HOST:PORT or unix:PATH. Default: QUANTD_URL, or http://127.0.0.1:7420.
    token, token_file: one of them. Default: QUANTD_TOKEN.
    ca_file: the certificates to trust. Default: QUANTD_CA_FILE, or the system's.
    timeout: seconds for a whole call, with its retries.
    retries: how often a call is tried again, where that is safe.
    shared_memory: the bytes that the client may share by itself with a daemon on a Unix socket.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        token_file: FilePath | None = None,
        ca_file: FilePath | None = None,
        timeout: float = 60,
        retries: int = 5,
        shared_memory: int = 512 << 20,
    ) -> None:
        self._transport = Transport(Endpoint(url, token, token_file, ca_file), timeout, retries)
        self._pool = Pool(self._transport, shared_memory)

    def __repr__(self) -> str:
        return f"quantd.Client({self._transport.endpoint.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the kept connections and frees shared memory that no array is in. Later calls still work."""
        self._pool.close()
        self._transport.close()

    def _call(self, operation: str, reply: type[Message], /, **fields: object) -> Message:
        if "batch_id" in fields:
            fields = _with_batch_id(fields)
        is_guarded = "batch_id" in fields or fields.get("if_version") is not None
        text = json.dumps(_json.plain(fields)).encode()
        body = Body("application/json", len(text), lambda: [text])
        target, is_repeatable = f"/quantd.v1.Quantd/{operation}", is_guarded or only_reads(operation, fields)
        return _json.message(reply, self._transport.post(target, body, Reply.json, is_repeatable))

    def empty(self, shape: int | Sequence[int], dtype: Any = "float32") -> Any:
        """An array in memory that is shared with the daemon, so that calls need not send its elements.

        A torch dtype gives a torch tensor. Without a Unix socket the memory is ordinary.
        """
        kind, device = _arrays.describe(dtype)
        dimensions = np.broadcast_shapes(shape)
        size = math.prod(dimensions) * kind.size
        if self._pool.is_possible and size:
            memory = self._pool.take(size, Deadline(self._transport.timeout))
        else:
            memory = np.empty(size, np.uint8)
        return _arrays.view(memory, kind, dimensions, device)

    def _copy_to_send(self, name: str, array: Any) -> Any:
        """A copy in shared memory, or None if there is no room."""
        array, deadline = _arrays.checked(name, array), Deadline(self._transport.timeout)
        memory = self._pool.try_to_take(_arrays.size_of(array), Use.COPIES, deadline)
        return None if memory is None else _arrays.copy_to(memory, array)

    def _convert(
        self, route: str, given: Any, name: str, options: Mapping[str, Any]
    ) -> dict[str, Quantized[Any]]:
        tensors = _checked(given if isinstance(given, Mapping) else {name: given})
        fields = _json.fields_of(options)
        if _has_long_params(fields):
            params = self._take_params(fields)
            for key, tensor in tensors.items():
                _tensors.give_params(key, tensor, params, takes_codes=route == "dequantize")
        fields = _json.plain(fields)
        target = f"/v1/{route}?{_json.query(fields)}"
        shared = SharedCall(self._transport, self._pool, target, tensors)
        read = functools.partial(_tensors.receive, tensors, {})
        shortcut = functools.partial(shared.convert, route, fields)
        return self._transport.post(target, _tensors.request(tensors), read, True, shortcut)

    def _take_params(self, fields: dict[str, Any]) -> dict[str, Any]:
        if sum(fields.get(source, "") != "" for source in ("params", "type", "scheme", "model")) > 1:
            raise InvalidArgument("more than one of params, type, scheme and model is given; give one")
        return _json.fields_of(
            fields.pop("params") if "params" in fields else self.check_type(fields.pop("type")).params
        )

    def _from_reals(self, route: str, given: Any, name: str, options: QuantizeOptions) -> Any:
        if isinstance(given, Mapping):
            return self._convert(route, given, name, options)
        dtype = _arrays.dtype_of(given := _arrays.checked(name, given))
        if dtype not in _arrays.REALS:  # in a file it would pass through
            raise InvalidArgument(
                f'tensor "{name}" is {dtype.name}; only f64, f32, f16 and bf16 are quantized'
            )
        return self._convert(route, given, name, options)[name]

    @overload
    def quantize(
        self, tensors: Array, *, name: str = ..., **options: Unpack[QuantizeOptions]
    ) -> Quantized[Array]: ...
    @overload
    def quantize(
        self, tensors: Mapping[str, Array], **options: Unpack[QuantizeOptions]
    ) -> dict[str, Quantized[Array]]: ...
    def quantize(self, tensors: Any, *, name: str = "tensor", **options: Unpack[QuantizeOptions]) -> Any:
        """Turns an array, or a dict of them, into codes. Give params, type, scheme or model."""
        return self._from_reals("quantize", tensors, name, options)

    @overload
    def fake_quantize(
        self, tensors: Array, *, name: str = ..., **options: Unpack[QuantizeOptions]
    ) -> Quantized[Array]: ...
    @overload
    def fake_quantize(
        self, tensors: Mapping[str, Array], **options: Unpack[QuantizeOptions]
    ) -> dict[str, Quantized[Array]]: ...
    def fake_quantize(self, tensors: Any, *, name: str = "tensor", **options: Unpack[QuantizeOptions]) -> Any:
        """As `quantize`, but `data` has been dequantized again, to the input's dtype."""
        return self._from_reals("fake-quantize", tensors, name, options)

    @overload
    def dequantize(
        self, tensors: Quantized[Array] | Array, *, name: str = ..., **options: Unpack[DequantizeOptions]
    ) -> Array: ...
    @overload
    def dequantize(
        self, tensors: Mapping[str, Quantized[Array] | Array], **options: Unpack[DequantizeOptions]
    ) -> dict[str, Array]: ...
    def dequantize(self, tensors: Any, *, name: str = "tensor", **options: Unpack[DequantizeOptions]) -> Any:
        """Takes what `quantize` gave, or bare codes with params, type or model."""
        if not isinstance(tensors, Mapping):
            is_bare = not isinstance(tensors, Quantized)
            if is_bare and _arrays.dtype_of(_arrays.checked(name, tensors)) in _arrays.REALS:
                raise InvalidArgument(f'tensor "{name}" is real; only codes are dequantized')
            return self.dequantize({name: tensors}, **options)[name]
        bare = {key: each for key, each in tensors.items() if not isinstance(each, Quantized)}
        owners = {key: each for key, each in tensors.items() if key not in bare and each.layout}
        for key, each in owners.items():
            if _arrays.dtype_of(each.data) in _arrays.REALS:
                raise InvalidArgument(f'tensor "{key}" is fake-quantized; only codes are dequantized')
        has_rule = any(options.get(source) for source in ("params", "type", "model"))
        for key in tensors.keys() - bare.keys() - owners.keys():
            _check_passes_through(key, tensors[key], is_meant=has_rule and not (owners or bare))
        # A file in which some tensors have their own parameters passes the others through, so they go apart.
        results = dict(tensors)
        for group in filter(None, (owners, bare)):
            results |= self._convert("dequantize", group, name, options)
        return {key: each.data for key, each in results.items()}

    def observe(
        self, calibration: str, tensors: Mapping[str, Shaped], **options: Unpack[ObserveOptions]
    ) -> messages.BatchResponse:
        """Adds the tensors' values to a calibration, exactly once: without a batch_id, one is made."""
        query = _json.query(_json.plain(_with_batch_id(options)))
        target = f"/v1/calibrations/{quote(calibration, safe='')}/observe?{query}"
        batch = _checked(tensors)
        shortcut = SharedCall(self._transport, self._pool, target, batch).observe
        fields = self._transport.post(target, _tensors.request(batch), Reply.json, True, shortcut)
        return _json.message(messages.BatchResponse, fields)

    def models(self) -> Iterator[messages.VersionInfo]:
        """All pages of `list_models`."""
        return (each for page in _pages(self.list_models) for each in page.models)

    def versions(self, model: str) -> Iterator[messages.VersionInfo]:
        """All pages of `list_versions`."""
        return (
            each for page in _pages(functools.partial(self.list_versions, model)) for each in page.versions
        )

    def calibrations(self) -> Iterator[messages.CalibrationInfo]:
        """All pages of `list_calibrations`."""
        return (each for page in _pages(self.list_calibrations) for each in page.calibrations)
