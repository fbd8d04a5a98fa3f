"""Messages to and from the daemon's JSON, and into a query string."""

import base64
import dataclasses
import functools
import math
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np

Message = TypeVar("Message")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def fields_of(message: Any) -> dict[str, Any]:
    """Those of a dataclass or a mapping that are not None."""
    fields = message if isinstance(message, Mapping) else vars(message)
    return {name: field for name, field in fields.items() if field is not None}


def plain(value: Any) -> Any:
    """Turns messages, arrays and iterables into what `json.dumps` takes. A field of None is left out."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else _NOT_FINITE[str(value)]
    if isinstance(value, str | int):
        return value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping) or dataclasses.is_dataclass(value):
        return {name: plain(field) for name, field in fields_of(value).items()}
    if type(value) is np.ndarray and value.dtype.kind in "iuf" and np.isfinite(value).all():
        return value.tolist()
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Iterable):
        return [plain(item) for item in value]
    raise TypeError(f"a {type(value).__name__} cannot be part of a request")


@functools.cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    if arguments := typing.get_args(kind):  # a list of the first, or the first or None
        read = _reader(arguments[0])
        return (lambda items: list(map(read, items))) if typing.get_origin(kind) is list else read
    if kind in (str, int, float, bool, bytes):
        return base64.b64decode if kind is bytes else typing.cast(Callable[[Any], Any], kind)
    readers = {name: _reader(hint) for name, hint in typing.get_type_hints(kind).items()}
    return lambda fields: kind(**{name: readers[name](fields[name]) for name in fields if name in readers})


def message(kind: type[Message], fields: Mapping[str, Any]) -> Message:
    """Fields that only a newer daemon has are passed over."""
    return typing.cast(Message, _reader(typing.cast(Any, kind))(fields))


def _pairs(fields: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict):
            # Only a field can name a message in a query. Scheme and Params both have this one.
            yield from _pairs({"storage": ""} | value, f"{prefix}{name}.")
        elif value != []:
            items = value if isinstance(value, list) else [value]
            text = ",".join(str(item).lower() if isinstance(item, bool) else str(item) for item in items)
            yield f"{prefix}{quote(name)}={quote(text, safe=',')}"


def query(fields: Mapping[str, Any]) -> str:
    """The fields are plain already."""
    return "&".join(_pairs(fields, ""))
