"""Starts the real binary and speaks HTTP to it."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("QUANTD_TEST_BUILD", ROOT / "build")).resolve()
BINARY = BUILD / "quantd"
# Sanitizers take memory of their own, so bounds on it mean nothing under them.
SANITIZED = "QUANTD_SANITIZE:STRING=\n" not in (BUILD / "CMakeCache.txt").read_text()

FULL = bool(os.environ.get("QUANTD_TEST_FULL"))
# torch is large and slow to import, so CI runs the small tests that need it once, without sanitizers.
WITH_TORCH = FULL or bool(os.environ.get("QUANTD_TEST_TORCH"))
needs_full = pytest.mark.skipif(not FULL, reason="needs QUANTD_TEST_FULL=1")
needs_torch = pytest.mark.skipif(not WITH_TORCH, reason="needs QUANTD_TEST_TORCH=1")


def code_blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)

    def ok(self):
        assert self.status == 200, self.body
        return self

    def fails(self, status, code, *texts):
        assert self.status == status, self.body[:500]
        error = self.json()
        assert error["code"] == code
        for text in texts:
            assert text in error["message"]


class Daemon:
    """A daemon on a free loopback port. Leaving the `with` block requires a clean exit, so leaks fail."""

    def __init__(self, data_dir, *flags, env=None, port=None, **popen):
        self.data_dir = Path(data_dir)
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = subprocess.Popen(
            [BINARY, "serve", "--listen", f"127.0.0.1:{self.port}", "--data-dir", data_dir, *map(str, flags)],
            env=os.environ | (env or {}),
            **popen,
        )
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if self.call("GET /readyz").status == 200:
                    return
            time.sleep(0.005)
        self.kill()
        raise RuntimeError(f"the daemon did not start: {self.process.args}")

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def call(self, call, body=None, content_type="application/json", headers=None):
        """`call` is "POST /v1/quantize". A dict or list is sent as JSON."""
        method, path = call.split(" ", 1)
        if isinstance(body, dict | list):
            body = json.dumps(body)
        if isinstance(body, str):
            body = body.encode()
        sent = ({} if body is None else {"Content-Type": content_type}) | (headers or {})
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, body, sent)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def memory_mib(self, key="VmRSS"):
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        try:
            assert self.process.wait(60) == 0
        finally:
            self.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
