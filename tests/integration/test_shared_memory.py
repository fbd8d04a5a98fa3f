"""Tensors in a client's own memory, and clients that misuse it."""

import contextlib
import http.client
import json
import mmap
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import Daemon, Reply
from wire import head, metric, read_reply, wait_until

UPGRADE = {"connection": "upgrade", "upgrade": "quantd-region"}
PARAMS = {"scales": [0.5], "zero_points": [3]}


@pytest.fixture
def host(tmp_path):
    with Daemon(tmp_path / "data", "--listen", f"unix:{tmp_path}/s", "--idle-timeout", 1) as daemon:
        daemon.path = str(tmp_path / "s")
        yield daemon


def connect(host):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(60)
    client.connect(host.path)
    return client


def post(host, path, request):
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = connect(host)
        connection.request("POST", path, json.dumps(request), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())


def upgraded(host):
    client = connect(host)
    client.sendall(head("GET /v1/regions", **UPGRADE))
    assert read_reply(client).status == 101
    return client


def offer(host, files):
    client = upgraded(host)
    socket.send_fds(client, [b"\0"], files)
    with client.makefile() as lines:
        return client, json.loads(lines.readline())


def memfd(size, flags=os.MFD_ALLOW_SEALING):
    file = open(os.memfd_create("test", flags), "rb+")  # noqa: SIM115
    file.truncate(size)
    return file


class Region:
    def __init__(self, host, size):
        self.file = memfd(size)
        self.memory = mmap.mmap(self.file.fileno(), size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        self.client, answer = offer(host, [self.file.fileno()])
        self.id = answer["region"]

    def span(self, offset, size):
        return {"region": self.id, "offset": offset, "size": size}

    def array(self, dtype, offset, count):
        return np.frombuffer(self.memory, dtype, count, offset)

    def tensor(self, count):
        """`count` f32 values, followed by room for as many."""
        size = 4 * count
        return {
            "dtype": "f32",
            "shape": [count],
            "shared": self.span(0, size),
            "output": self.span(size, size),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.file.close()


@pytest.mark.parametrize("count", [0, 5, 20001, 3000001])
@pytest.mark.parametrize("padding", [0, 20000], ids=["tiny body", "small body"])
def test_tensors_go_there_and_back_in_shared_memory(host, count, padding):
    with Region(host, 8 * count + 1) as region:
        values = region.array("f4", 0, count)
        values[:] = np.random.default_rng(count).normal(size=count) * 30
        request = {"tensors": [region.tensor(count) | {"name": "w" * padding}], "params": PARAMS}
        reply = post(host, "/v1/quantize", request).ok().json()
        codes = np.clip(np.rint(values * 2) + 3, -128, 127)
        assert reply["tensors"][0]["shared"] == region.span(4 * count, count)
        assert np.array_equal(region.array("i1", 4 * count, count), codes)
        reply["tensors"][0]["output"] = region.span(0, 4 * count)
        post(host, "/v1/dequantize", reply).ok()
        assert np.array_equal(values, (codes - 3) / 2)


def test_either_side_alone_may_be_shared(host):
    with Region(host, 16) as region:
        region.array("f4", 0, 2)[:] = [1, 2]
        shared = {"dtype": "f32", "shape": [2], "shared": region.span(0, 8)}
        listed = {"dtype": "f32", "shape": [2], "values": [3, 4], "output": region.span(9, 7)}
        reply = post(host, "/v1/quantize", {"tensors": [shared, listed], "params": PARAMS}).ok().json()
        assert reply["tensors"][0]["data"] == "BQc="
        assert region.memory[8:12] == bytes([0, 9, 11, 0])


def test_an_output_may_not_overlap_another_tensor(host):
    with Region(host, 64) as region:
        first = region.tensor(4)
        for output, text in [(12, "elements"), (28, "output")]:
            second = first | {"output": region.span(output, 4)}
            reply = post(host, "/v1/quantize", {"tensors": [first, second], "params": PARAMS})
            reply.fails(400, "invalid_argument", f"overlaps the {text} of tensors[")
        second = first | {"output": region.span(32, 4)}
        post(host, "/v1/quantize", {"tensors": [first, second], "params": PARAMS}).ok()


def test_spans_are_checked(host):
    with Region(host, 64) as region:
        for change, text in [
            ({"shared": region.span(40, 32)}, "within the region's 64"),
            ({"shared": region.span(-1, 32)}, "within"),
            ({"shared": region.span(2**63 - 1, 32)}, "within"),
            ({"shared": region.span(0, 31)}, "shared has 31 bytes"),
            ({"output": region.span(32, -1)}, "within"),
            ({"output": region.span(32, 7)}, "output has 7 bytes"),
            ({"output": region.span(31, 8)}, "overlaps"),
            ({"values": [1] * 8}, "give one"),
        ]:
            request = {"tensors": [region.tensor(8) | change], "params": PARAMS}
            post(host, "/v1/quantize", request).fails(400, "invalid_argument", text)


def test_a_region_serves_only_its_own_process_while_its_connection_lasts(host):
    with Region(host, 64) as region:
        request = {"tensors": [region.tensor(8)], "params": PARAMS}
        host.call("POST /v1/quantize", request).fails(404, "not_found", "no such region")
        curl = ["curl", "-s", "--unix-socket", host.path, "-H", "Content-Type: application/json"]
        other = subprocess.check_output([*curl, "-d", json.dumps(request), "localhost/v1/quantize"])
        assert json.loads(other)["code"] == "not_found"
        guess = json.dumps(request).replace(region.id, region.id[:-1] + "x")
        post(host, "/v1/quantize", json.loads(guess)).fails(404, "not_found")
        with upgraded(host) as silent:  # once this has timed out, so would the region's connection have
            assert silent.recv(1) == b""
        post(host, "/v1/quantize", request).ok()
        assert metric(host, "shared_memory_bytes") == 64
    wait_until(lambda: metric(host, "shared_memory_bytes") == 0)
    post(host, "/v1/quantize", request).fails(404, "not_found")


def test_only_a_whole_sealable_memfd_is_taken(host, tmp_path):
    descriptors = len(os.listdir(f"/proc/{host.process.pid}/fd"))
    with (
        Region(host, 64) as region,
        open(tmp_path / "plain", "wb") as plain,
        socket.socket() as no_file,
        memfd(4096, 0) as unsealable,
        memfd(0) as empty,
        memfd(1 << 40) as sparse,
    ):
        for files, text in [
            ([], "no descriptor"),
            ([plain], "memfd"),
            ([no_file, plain, plain], "memfd_create"),
            ([unsealable], "MFD_ALLOW_SEALING"),
            ([empty], "empty"),
            ([sparse], "no page at offset 0"),
            ([region.file], "only once"),
        ]:
            client, answer = offer(host, [file.fileno() for file in files])
            with client:
                assert answer["code"] == "invalid_argument" and text in answer["message"]
    wait_until(lambda: len(os.listdir(f"/proc/{host.process.pid}/fd")) <= descriptors)


def test_sharing_needs_a_unix_socket_and_a_token(host, tmp_path):
    host.call("GET /v1/regions", headers=UPGRADE).fails(400, "invalid_argument", "Unix socket")
    host.call("GET /v1/regions").fails(400, "invalid_argument", "Upgrade")
    host.path = str(tmp_path / "guarded")
    flags = ["--listen", f"unix:{host.path}", "--tokens-file", tmp_path / "tokens", "--create-tokens"]
    with Daemon(tmp_path / "other", *flags), connect(host) as client:
        client.sendall(head("GET /v1/regions", **UPGRADE))
        read_reply(client).fails(401, "unauthenticated")


def test_a_region_cannot_shrink_or_lose_pages(host):
    with Region(host, 8192) as region:
        with pytest.raises(PermissionError):
            region.file.truncate(0)
        with pytest.raises(PermissionError):
            region.memory.madvise(mmap.MADV_REMOVE)


def test_rewriting_and_closing_a_region_in_use_harms_nobody(host):
    count, stop = 1 << 20, threading.Event()
    with Region(host, 8 * count) as region:
        values = region.array("f4", 0, count)

        def rewrite():
            while not stop.is_set():
                for value in (1e-30, np.nan, 3e38, 1, -np.inf, 0):
                    values[::4099] = value

        writer = threading.Thread(target=rewrite)
        writer.start()
        try:
            for scheme in [{}, {"storage": "i4", "block_size": 32}] * 10:
                request = {"tensors": [region.tensor(count)], "scheme": scheme}
                assert post(host, "/v1/quantize", request).status in (200, 400)
        finally:
            stop.set()
            writer.join()
        values[:] = 1
        region.memory[4 * count] = 0
        with ThreadPoolExecutor() as pool:
            first = region.tensor(count) | {"output": region.span(4 * count, count)}
            again = {"dtype": "f32", "shape": [count], "shared": first["shared"]}
            request = {"tensors": [first] + [again] * 20, "params": PARAMS}
            reply = pool.submit(post, host, "/v1/quantize", request)
            wait_until(lambda: region.memory[4 * count])
            region.client.close()
            reply.result().ok()
    wait_until(lambda: metric(host, "shared_memory_bytes") == 0)


@pytest.mark.parametrize(("dtype", "huge"), [("f32", 1e30), ("f64", 1e300)])
def test_a_tensor_that_changes_while_it_is_observed_cannot_damage_a_calibration(host, dtype, huge):
    count, stop = 10000, threading.Event()
    with Region(host, 8 * count) as region:
        values = region.array(f"float{dtype[1:]}", 0, count)
        values[:] = 1
        # One assignment to this writes the first element a million times.
        first = np.lib.stride_tricks.as_strided(values, [1 << 20], [0])
        flicker = np.tile(np.array([1, 1, -huge, -huge], values.dtype), 1 << 18)

        def rewrite():
            while not stop.is_set():
                first[:] = flicker

        writer = threading.Thread(target=rewrite)
        writer.start()
        try:
            for number in range(200):
                tensor = {
                    "name": "x",
                    "dtype": dtype,
                    "shape": [count],
                    "shared": region.span(0, values.nbytes),
                }
                reply = post(host, f"/v1/calibrations/{number}/observe", {"tensors": [tensor]})
                stored = host.call(f"GET /v1/calibrations/{number}")
                if reply.status != 200:
                    reply.fails(400, "invalid_argument", '"x"', "changed while it was read")
                    stored.fails(404, "not_found")
                    continue
                [summary] = stored.ok().json()["tensors"]
                assert summary["count"] + summary["nonfinite"] + summary["ignored"] == count
        finally:
            stop.set()
            writer.join()


def test_regions_do_not_hold_up_a_shutdown(tmp_path):
    with Daemon(tmp_path, "--listen", f"unix:{tmp_path}/s", "--shutdown-timeout", 3600) as daemon:
        daemon.path = str(tmp_path / "s")
        with Region(daemon, 64) as region, upgraded(daemon):
            daemon.stop()
            assert region.client.recv(1) == b""
