"""Sends a module's activations to a calibration from a thread of its own."""

import contextlib
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from quantd._client import Client
from quantd.torch._hooks import Hooks, Names, Point, Selection, unwrap
from quantd.torch._summarize import summarize

LEAST_BYTES = 4096  # what a tensor counts for, so that the number of tiny ones is bounded too


class _Snapshot(NamedTuple):
    name: str
    tensor: torch.Tensor
    copied: Any  # an event, on a device whose streams run independently


def _cost(tensor: torch.Tensor) -> int:
    return max(tensor.nbytes, LEAST_BYTES)


def _snapshot(name: str, tensor: torch.Tensor, client: Client | None) -> _Snapshot:
    """A copy, since the next operation may change the tensor in place. `client` is to send its elements."""
    if client and tensor.device.type == "cpu" and (copy := client._copy_to_send(name, tensor)) is not None:
        return _Snapshot(name, copy, None)
    copy, device = tensor.detach().clone(memory_format=torch.contiguous_format), tensor.device
    has_streams = device.type in ("cuda", "xpu")
    return _Snapshot(
        name, copy, getattr(torch, device.type).current_stream(device).record_event() if has_streams else None
    )


class _Sender:
    def __init__(
        self, send: Callable[[dict[str, torch.Tensor]], None], copier: Client | None, max_bytes: int
    ) -> None:
        self._copier = copier
        self._streams: dict[torch.device, Any] = {}
        self._send, self._max_bytes, self._process = send, max_bytes, os.getpid()
        self._changed = threading.Condition()  # guards the next four
        self._waiting: deque[_Snapshot] = deque()
        self._held = 0  # bytes that wait or are being sent
        self._is_closed = False
        self.error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="quantd.observe", daemon=True)
        self._thread.start()

    def put(self, name: str, tensor: torch.Tensor) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("this observation belongs to the parent process; start one in the child")
        cost = _cost(tensor)
        with self._changed:
            self._changed.wait_for(
                lambda: self.error or not self._held or self._held + cost <= self._max_bytes
            )
            if self.error:
                raise self.error
            self._waiting.append(_snapshot(name, tensor, self._copier))
            self._held += cost
            self._changed.notify_all()

    def close(self, discard: bool) -> None:
        with self._changed:
            self._is_closed = True
            if discard:
                self._waiting.clear()
            self._changed.notify_all()
        self._thread.join()

    def _take(self) -> dict[str, _Snapshot]:
        """Up to half of the room, so that the module runs on meanwhile. A request has each name once."""
        batch: dict[str, _Snapshot] = {}
        size = 0
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            while self._waiting and self._waiting[0].name not in batch and size <= self._max_bytes // 2:
                snapshot = self._waiting.popleft()
                batch[snapshot.name] = snapshot
                size += _cost(snapshot.tensor)
        return batch

    def _use_own_stream(self, device: torch.device) -> None:
        """On the default one, this thread's work and the module's would wait for each other."""
        if device not in self._streams:
            library = getattr(torch, device.type)
            self._streams[device] = library.Stream(device)
            library.set_stream(self._streams[device])

    def _send_next(self) -> int:
        """Gives the bytes that are free once it returns, or 0 at the end."""
        if batch := self._take():
            for snapshot in batch.values():
                if snapshot.copied is not None:
                    self._use_own_stream(snapshot.tensor.device)
                    snapshot.copied.synchronize()
            self._send({name: snapshot.tensor for name, snapshot in batch.items()})
        return sum(_cost(snapshot.tensor) for snapshot in batch.values())

    def _run(self) -> None:
        try:
            while freed := self._send_next():
                with self._changed:
                    self._held -= freed
                    self._changed.notify_all()
        except Exception as error:
            with self._changed:
                self.error = error
                self._waiting.clear()
                self._changed.notify_all()


@contextlib.contextmanager
def observe(
    module: nn.Module,
    client: Client,
    calibration: str,
    names: Names | None = None,
    *,
    on_device: bool = False,
    max_bytes: int = 256 << 20,
    axis: int | None = None,
    ignore_below: float | None = None,
    ignore_above: float | None = None,
) -> Iterator[None]:
    """Adds the activations of every call within the block to a calibration. When it ends, all are stored.

    names: the activations to observe, or a mapping from those to the names to store them under.
        Default: "<input>" and the output of each module without children.
    on_device: summarise each tensor where it lies, and send only that.
    max_bytes: the module waits while copies of this size have yet to be sent. One larger tensor goes alone.

    A failure is raised from the module's next call, or else at the end of the block.
    """
    options: dict[str, Any] = {"axis": axis, "ignore_below": ignore_below, "ignore_above": ignore_above}
    root = unwrap(module)
    selection = Selection(root, names)
    unseen = set(selection.stored)

    def send(tensors: dict[str, torch.Tensor]) -> None:
        if on_device:
            client.merge(calibration, [summarize(name, each, **options) for name, each in tensors.items()])
        else:
            client.observe(calibration, tensors, **options)

    def visit(point: Point, tensor: torch.Tensor) -> torch.Tensor:
        if found := selection.find(point):
            unseen.discard(found[0])
            sender.put(found[1], tensor)
        return tensor

    sender = _Sender(send, None if on_device else client, max_bytes)
    hooks, has_failed = Hooks(root, selection.modules, visit), True
    try:
        yield
        has_failed = False
    finally:
        hooks.remove()
        sender.close(discard=has_failed)
    if sender.error:
        raise sender.error
    if names is not None and unseen:
        warnings.warn(f"no real tensor was seen for {', '.join(sorted(unseen))}", stacklevel=3)
