"""Starts quantd and its peers, and talks to them with a client that adds no copy of its own."""

import contextlib
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory  # type: ignore[import-untyped, unused-ignore]

BENCH = Path(__file__).resolve().parent
Address = tuple[str, int] | str  # TCP, or the path of a Unix socket


@dataclass(frozen=True)
class Request:
    path: str
    content_type: str
    body: bytes


def read_head(connection: socket.socket) -> tuple[bytes, int, bytes]:
    """Gives an HTTP message's head, the length of its body, and the part of the body that came along."""
    data = b""
    while b"\r\n\r\n" not in data:
        if not (piece := connection.recv(4096)):
            raise ConnectionError("closed before the head ended")
        data += piece
    head, _, start = data.partition(b"\r\n\r\n")
    length = re.search(rb"(?i)content-length: (\d+)", head)
    return head, int(length[1]) if length else 0, start


class Client:
    """One kept-alive connection. A reply lies in its buffer until the next call."""

    def __init__(self, address: Address) -> None:
        self.socket = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
        self.socket.connect(address)
        if not isinstance(address, str):
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.buffer = bytearray()

    def call(self, request: Request, times: int = 1) -> memoryview:
        """`times` repeats the body."""
        sent = f"{'POST' if request.body else 'GET'} {request.path} HTTP/1.1\r\nHost: localhost\r\n"
        sent += f"Content-Type: {request.content_type}\r\nContent-Length: {times * len(request.body)}\r\n\r\n"
        self.socket.sendall(sent.encode(), socket.MSG_MORE if request.body else 0)
        for _ in range(times):
            self.socket.sendall(request.body)
        head, length, start = read_head(self.socket)
        if len(self.buffer) < length:
            self.buffer = bytearray(length)
        reply = memoryview(self.buffer)[:length]
        reply[: len(start)] = start
        rest = reply[len(start) :]
        if rest and self.socket.recv_into(rest, 0, socket.MSG_WAITALL) != len(rest):
            raise ConnectionError("closed before the body ended")
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(head + bytes(reply[:500]))
        return reply

    def seconds(self, request: Request) -> float:
        start = time.perf_counter()
        self.call(request)
        return time.perf_counter() - start


@dataclass(frozen=True)
class Server:
    tcp: tuple[str, int]
    unix: str
    pid: int
    seconds_to_ready: float

    def memory_mib(self, key: str) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"{key}:")[1].split()[0]) / 1024


@contextlib.contextmanager
def serve(*command: str | Path) -> Iterator[Server]:
    """Runs the command with its {port}, {unix} and {folder} filled in, and waits for /readyz."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        tcp = probe.getsockname()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        unix = f"{folder}/socket"
        words = [str(word).format(port=tcp[1], unix=unix, folder=folder) for word in command]
        start = time.perf_counter()
        with subprocess.Popen(words, stderr=log) as process:
            try:
                while not is_ready(tcp):
                    if process.poll() is not None:
                        log.seek(0)
                        raise RuntimeError(f"{words} ended: {log.read().decode()}")
                    time.sleep(0.0005)
                yield Server(tcp, unix, process.pid, time.perf_counter() - start)
            finally:
                process.terminate()


def is_ready(address: Address) -> bool:
    with contextlib.suppress(ConnectionRefusedError):
        Client(address).call(Request("/readyz", "text/plain", b""))
        return True
    return False


def quantd(build: Path) -> list[str | Path]:
    listen = ["--listen", "127.0.0.1:{port}", "--listen", "unix:{unix}"]
    return [build / "quantd", "serve", *listen, "--data-dir", "{folder}/data"]


def peer(script: str) -> list[str | Path]:
    return [sys.executable, BENCH / script, "{port}", "{unix}"]


def load_messages() -> dict[str, Any]:
    with tempfile.NamedTemporaryFile() as output:
        command = [
            "protoc",
            f"-I{BENCH.parent}/proto",
            "--include_imports",
            f"-o{output.name}",
            "quantd/v1/models.proto",
        ]
        subprocess.run(command, check=True)
        return dict(
            message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(output.read()).file)
        )
