"""What the tests of the Python client share."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import threading

from harness import ROOT

PACKAGE = ROOT / "clients/python"


def start_python(daemon, folder, *arguments, **variables):
    env = os.environ | {"QUANTD_URL": daemon.url, "PYTHONPATH": str(PACKAGE / "src")} | variables
    return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=folder, env=env)


def finish(*processes):
    try:
        assert [process.wait(800) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.terminate()


def read_message(file):
    """One HTTP message with a Content-Length, as its head and body; two empty ones at the end."""
    head = b""
    while (line := file.readline()) and not (head := head + line).endswith(b"\r\n\r\n"):
        pass
    length = re.search(rb"(?i)content-length: (\d+)", head)
    return head, file.read(int(length[1])) if length else b""


class Relay:
    """Stands before a daemon, and spoils the next requests as `faults` says.

    "lose" passes a request on and hangs up, "cut" hangs up within the reply, "stall" does not answer,
    and bytes are sent as the reply.
    """

    def __init__(self, daemon):
        self.port, self.faults, self.heads, self.connections = daemon.port, [], [], []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                self.connections.append(self.listener.accept()[0])
                threading.Thread(target=self.serve, args=self.connections[-1:], daemon=True).start()

    def forward(self, head, body):
        head = head.replace(b"http://quantd.test", b"").replace(b"quantd.test", b"localhost")  # as a proxy
        with socket.create_connection(("127.0.0.1", self.port)) as daemon, daemon.makefile("rb") as file:
            daemon.sendall(head + body)
            return b"".join(read_message(file))

    def serve(self, client):
        with contextlib.suppress(OSError), client, client.makefile("rb") as file:
            while (request := read_message(file))[0]:
                self.heads.append(request[0].decode())
                fault = self.faults.pop(0) if self.faults else None
                if fault == "stall":
                    continue
                reply = fault if isinstance(fault, bytes) else self.forward(*request)
                client.sendall({"lose": b"", "cut": reply[:-3]}.get(fault, reply))
                if fault in ("lose", "cut"):
                    return

    def close(self):
        for each in [self.listener, *self.connections]:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.listener.close()
