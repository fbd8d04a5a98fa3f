"""One call over HTTP: kept connections, the deadline, and the retries that are safe."""

import contextlib
import http.client
import json
import math
import os
import random
import select
import socket
import ssl
import typing
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any, TypeVar

from quantd import errors
from quantd._endpoint import Endpoint

Result = TypeVar("Result")
Piece = bytes | memoryview

CONNECT_SECONDS = 10
MOST_IDLE = 16
JOIN_BELOW = 32 << 10  # a smaller body is sent with one system call
_ERRORS = {kind.code: kind for kind in errors.Error.__subclasses__()}
_BROKEN = (OSError, http.client.HTTPException)
_COMMIT_CUT_OFF = "the write may or may not have been stored"
_jitter = random.SystemRandom()  # leaves a seeded training run's generator alone


@dataclass(frozen=True)
class Body:
    content_type: str
    size: int
    pieces: Callable[[], Iterable[Piece]]  # called for each attempt
    accept: str | None = None


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = monotonic() + seconds

    def allows(self, seconds: float) -> bool:
        return monotonic() + seconds < self._end

    def left(self) -> float:
        if (seconds := self._end - monotonic()) <= 0:
            raise TimeoutError
        return seconds


@dataclass(frozen=True)
class Reply:
    """A successful reply whose body is still on its way."""

    _response: http.client.HTTPResponse
    _socket: socket.socket
    _deadline: Deadline

    def fill(self, buffer: memoryview) -> None:
        while buffer:
            self._socket.settimeout(self._deadline.left())
            if not (count := self._response.readinto(buffer[: 8 << 20])):
                raise ConnectionError("the reply was cut short")
            buffer = buffer[count:]

    def read(self, size: int) -> bytearray:
        self.fill(memoryview(buffer := bytearray(size)))
        return buffer

    def json(self) -> Any:
        if self._response.headers.get_content_type() != "application/json":
            raise errors.Error(f"the reply is not from quantd: {self._response.read(200)!r}")
        return json.loads(self._response.read())


class _Failed(Exception):
    """An attempt that another might mend. `is_unknown`: the daemon may have carried it out."""

    def __init__(self, error: errors.Error, is_unknown: bool) -> None:
        self.error, self.is_unknown = error, is_unknown


def error_of(fields: Any) -> errors.Error:
    return _ERRORS.get(fields["code"], errors.Error)(fields["message"])


def _refusal(response: http.client.HTTPResponse) -> Exception:
    body = response.read(16 << 20)
    try:
        error, is_daemons = error_of(json.loads(body)), True
    except (ValueError, KeyError, TypeError):
        kind = errors.Unavailable if response.status in (429, 502, 503, 504) else errors.Error
        error, is_daemons = kind(f"HTTP {response.status}, and not from quantd: {body[:200]!r}"), False
    error.status, error.request_id = response.status, response.getheader("X-Request-Id")
    if (seconds := response.getheader("Retry-After", "")).isdecimal():
        error.retry_after = float(seconds)
    if response.status == 429 or isinstance(error, errors.Unavailable):
        is_unknown = _COMMIT_CUT_OFF in str(error) if is_daemons else response.status != 429
        return _Failed(error, is_unknown)
    return error


def _is_open(connection: http.client.HTTPConnection) -> bool:
    """An idle connection has something to read only once the other side has closed it."""
    poller = select.poll()
    poller.register(connection.sock, select.POLLIN)
    return not poller.poll(0)


def _close_all(idle: deque[http.client.HTTPConnection]) -> None:
    """Sends nothing, so a forked child leaves its parent's connections working."""
    with contextlib.suppress(IndexError):
        while True:
            idle.pop().close()


class Transport:
    """A connection belongs to one call at a time. There is no lock, which a fork could leave held."""

    def __init__(self, endpoint: Endpoint, timeout: float, retries: int) -> None:
        if not 0 < timeout <= 86400 or retries < 0:
            raise ValueError("timeout must be above 0 and at most 86400 seconds, and retries 0 or more")
        self.endpoint, self.timeout, self.retries = endpoint, timeout, retries
        self._idle: deque[http.client.HTTPConnection] = deque()
        _transports.add(self)
        weakref.finalize(self, _close_all, self._idle)

    def __reduce__(self) -> tuple[Any, ...]:
        return Transport, (self.endpoint, self.timeout, self.retries)

    def close(self) -> None:
        _close_all(self._idle)

    def timed_out(self) -> errors.Error:
        return errors.DeadlineExceeded(
            f"quantd at {self.endpoint.url} did not finish within {self.timeout:g} s"
        )

    def upgrade(self, target: str, protocol: str, deadline: Deadline) -> socket.socket:
        """A connection of the caller's own, which has left HTTP for that protocol."""
        with contextlib.closing(self.endpoint.connection(deadline.left())) as connection:
            headers = self.endpoint.headers | {"Connection": "upgrade", "Upgrade": protocol}
            try:
                connection.request("GET", target, headers=headers)
                with connection.getresponse() as response:
                    if response.status != 101:
                        raise _refusal(response)
                    return typing.cast(socket.socket, connection.sock.dup())
            except _Failed as failed:
                raise failed.error from None
            except http.client.HTTPException as cause:
                raise ConnectionError(cause) from cause

    def post(
        self,
        target: str,
        body: Body,
        read: Callable[[Reply], Result],
        is_repeatable: bool,
        shortcut: Callable[[Deadline], Result | None] | None = None,
    ) -> Result:
        """`shortcut` makes the first attempt in another way, unless it gives None."""
        deadline, is_unknown, attempts = Deadline(self.timeout), False, 0
        while True:
            try:
                if shortcut and not attempts and (result := shortcut(deadline)) is not None:
                    return result
                return self.attempt(target, body, read, deadline)
            except _Failed as failed:
                error, is_unknown = failed.error, is_unknown or failed.is_unknown
            except (errors.Aborted, errors.NotFound) as refusal:
                if is_unknown:
                    refusal.args = (f"{refusal} (an attempt whose reply was lost may have been carried out)",)
                raise
            pause = (error.retry_after or 0) + min(0.1 * 2**attempts, 5) * _jitter.uniform(0.5, 1)
            attempts += 1
            if is_unknown and not is_repeatable:
                error.args = (f"{error} (the call may have been carried out, so it was not sent again)",)
                raise error
            if attempts > self.retries or not deadline.allows(pause):
                raise error
            sleep(pause)

    def _take(self, deadline: Deadline) -> http.client.HTTPConnection:
        with contextlib.suppress(IndexError):
            while not _is_open(connection := self._idle.pop()):
                connection.close()
            return connection
        connection = self.endpoint.connection(CONNECT_SECONDS)
        try:
            connection.timeout = min(CONNECT_SECONDS, deadline.left())
            connection.connect()
        except _BROKEN as cause:
            connection.close()
            error = errors.Unavailable(f"cannot reach quantd at {self.endpoint.url}: {cause}")
            raise (error if isinstance(cause, ssl.SSLError) else _Failed(error, is_unknown=False)) from cause
        return connection

    def _send(
        self, connection: http.client.HTTPConnection, target: str, body: Body, deadline: Deadline
    ) -> None:
        headers = self.endpoint.headers | {
            "Content-Type": body.content_type,
            "Content-Length": str(body.size),
            "Connect-Timeout-Ms": str(math.ceil(deadline.left() * 1000)),
        }
        if body.accept:
            headers["Accept"] = body.accept
        connection.sock.settimeout(deadline.left())
        connection.request("POST", self.endpoint.prefix + target, headers=headers)
        # The daemon may refuse a request by its head and stop reading. Its reply then says why.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            for piece in [b"".join(body.pieces())] if body.size < JOIN_BELOW else body.pieces():
                connection.sock.settimeout(deadline.left())
                connection.sock.sendall(piece)
        connection.sock.settimeout(deadline.left())

    def attempt(self, target: str, body: Body, read: Callable[[Reply], Result], deadline: Deadline) -> Result:
        connection, is_kept = self._take(deadline), False
        sock = connection.sock
        try:
            self._send(connection, target, body, deadline)
            with connection.getresponse() as response:
                if response.status != 200:
                    raise _refusal(response)
                result = read(Reply(response, sock, deadline))
                is_kept = not response.read(1) and not response.will_close and len(self._idle) < MOST_IDLE
            return result
        except errors.Error:
            raise
        except TimeoutError:
            raise self.timed_out() from None
        except _BROKEN as cause:
            error = errors.Unavailable(f"lost the connection to quantd at {self.endpoint.url}: {cause}")
            raise _Failed(error, is_unknown=True) from cause
        finally:
            if is_kept:
                self._idle.append(connection)
            else:
                connection.close()


_transports: weakref.WeakSet[Transport] = weakref.WeakSet()


def _drop_inherited_connections() -> None:
    for transport in _transports:
        transport.close()


os.register_at_fork(after_in_child=_drop_inherited_connections)
