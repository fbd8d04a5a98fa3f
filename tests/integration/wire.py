"""Tensor files and raw HTTP, for tests that need to control each byte."""

import http.client
import io
import json
import socket
import struct
import time

import numpy as np
from harness import Reply

SAFETENSORS = "application/x-safetensors"
NPY = "application/x-npy"
BARE = "application/octet-stream"


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


def from_npy(reply):
    assert reply.ok().headers["Content-Type"] == NPY
    return np.load(io.BytesIO(reply.body))


def header_of(file):
    return json.loads(file[8 : 8 + struct.unpack("<Q", file[:8])[0]])


def safetensors_file(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def head(call, **headers):
    """`content_length=5` is the header Content-Length: 5."""
    lines = [
        f"{name.replace('_', '-')}: {value}" for name, value in ({"host": "localhost"} | headers).items()
    ]
    return "\r\n".join([f"{call} HTTP/1.1", *lines, "", ""]).encode()


def open_socket(daemon, sent=b""):
    connection = socket.create_connection(("127.0.0.1", daemon.port), timeout=60)
    connection.sendall(sent)
    return connection


def read_reply(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return Reply(reply.status, reply.headers, reply.read())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def metric(daemon, name):
    lines = daemon.call("GET /metrics").ok().body.decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"quantd_{name} "))
