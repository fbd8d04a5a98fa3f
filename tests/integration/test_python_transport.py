"""How the Python client connects, and what it does when that goes wrong."""

import contextlib
import multiprocessing
import pickle
import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import quantd
from harness import Daemon, free_port
from python_client import Relay
from test_access import SecureDaemon

LARGE = np.ones(8 << 20, np.float32)
TOKEN = "t" * 24


@pytest.fixture
def relay(daemon):
    with contextlib.closing(Relay(daemon)) as running:
        yield running


@pytest.fixture
def pauses(monkeypatch):
    """The client's pauses, which are not waited for."""
    monkeypatch.setattr(quantd._transport, "sleep", (seconds := []).append)
    return seconds


def reply(status, body=b"", header=b""):
    return b"HTTP/1.1 %d No\r\n%sContent-Length: %d\r\n\r\n%s" % (status, header, len(body), body)


def echoes(client, value):
    codes = client.quantize(np.full(20000, value, np.float32), params={"scales": [1]}).data
    return bool(np.all(codes == value))


def echoes_often(client, value):
    assert all(echoes(client, value) for _ in range(30))


def test_a_unix_socket_and_a_token_come_from_the_command_lines_variables(tmp_path, monkeypatch):
    (tmp_path / "tokens").write_text(f"write {TOKEN}\n")
    with Daemon(tmp_path / "data", "--listen", f"unix:{tmp_path}/s", "--tokens-file", tmp_path / "tokens"):
        monkeypatch.setenv("QUANTD_URL", f"unix:{tmp_path}/s")
        with pytest.raises(quantd.Unauthenticated):  # refused by its head, while the body is being sent
            quantd.Client().quantize(LARGE, scheme={})
        (tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
        assert echoes(quantd.Client(token_file=tmp_path / "token"), 1)
        monkeypatch.setenv("QUANTD_TOKEN", TOKEN)
        assert echoes(quantd.Client(), 2)
        assert TOKEN not in repr(quantd.Client())


def test_tls_is_verified(tmp_path, monkeypatch, pauses):
    with SecureDaemon(tmp_path) as daemon:
        url = f"https://127.0.0.1:{daemon.port}"
        with pytest.raises(quantd.Unavailable, match="certificate"):
            quantd.Client(url).get_info()
        monkeypatch.setenv("QUANTD_CA_FILE", str(tmp_path / "certificate.pem"))
        with pickle.loads(pickle.dumps(quantd.Client(url))) as client:
            assert np.all(client.quantize(LARGE, params={"scales": [0.5]}).data == 2)
            echoes_often(client, 1)
    assert not pauses


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "localhost:7420"},
        {"url": "http://me:secret@localhost"},
        {"url": "http://localhost:secret"},
        {"token": "secret\r\nHost: x"},
        {"timeout": 0},
    ],
)
def test_wrong_settings_are_refused_without_repeating_secrets(settings):
    with pytest.raises(ValueError, match="must") as raised:
        quantd.Client(**settings)
    assert "secret" not in str(raised.value)


def test_a_proxy_is_used_but_not_for_loopback(daemon, relay, monkeypatch):
    monkeypatch.setenv("http_proxy", relay.url.replace("//", "//me:pw@"))
    monkeypatch.setenv("no_proxy", "")
    assert echoes(quantd.Client(daemon.url), 1) and not relay.heads
    assert echoes(quantd.Client("http://quantd.test"), 1)
    assert relay.heads[0].startswith("POST http://quantd.test/v1/") and "Basic bWU6cHc=" in relay.heads[0]


def test_one_connection_is_kept_and_threads_get_their_own(relay):
    client = quantd.Client(relay.url, retries=0)
    echoes_often(client, 1)
    assert len(relay.connections) == 1
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(echoes_often, [client] * 4, range(4)))
    assert len(relay.connections) <= 4


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_leave_the_parents_connection_alone(relay, method):
    client = quantd.Client(relay.url, retries=0)
    assert echoes(client, 0)
    child = multiprocessing.get_context(method).Process(target=echoes_often, args=(client, 1), daemon=True)
    child.start()
    echoes_often(client, 2)
    child.join(60)
    assert child.exitcode == 0 and echoes(client, 3)
    assert len(relay.connections) == 2


def test_a_write_is_not_sent_on_a_connection_that_the_daemon_has_closed(tmp_path):
    client = quantd.Client(f"unix:{tmp_path}/s", retries=0)
    for version in (1, 2):
        with Daemon(tmp_path / "data", "--listen", f"unix:{tmp_path}/s"):
            assert client.put_model("m", {"tensors": [{"name": str(version)}]}).version == version


@pytest.mark.parametrize("fault", ["lose", "cut", reply(502)], ids=["lose", "cut", "502"])
def test_reads_and_batches_are_repeated_and_counted_once(relay, name, pauses, fault):
    client = quantd.Client(relay.url)
    relay.faults = [fault, None] * 4
    assert echoes(client, 5)
    client.observe(name, {"x": np.ones(7)})
    (summary,) = client.get_calibration(name).tensors
    client.merge(name, [summary])
    assert not relay.faults
    client.observe(name, {"x": np.ones(7)})
    assert (summary.count, client.get_calibration(name).tensors[0].count) == (7, 21)


def test_a_write_whose_reply_is_lost_is_repeated_only_with_if_version(relay, name, pauses):
    client = quantd.Client(relay.url)
    relay.faults = ["lose"]
    with pytest.raises(quantd.Unavailable, match="not sent again"):
        client.put_model(name, {"tensors": [{"name": "x"}]})
    assert len(relay.heads) == 1
    relay.faults = [reply(502)]
    assert client.force(name, [quantd.Pin("x", 1)], if_version=1).version == 2
    relay.faults = ["lose"]
    with pytest.raises(quantd.Aborted, match="may have been carried out"):
        client.force(name, [quantd.Pin("x", 2)], if_version=2)
    assert client.get_model(name).version == 3


def test_any_call_waits_as_it_is_told_and_tries_again_within_its_limits(relay, name, pauses):
    busy = reply(429, b'{"code": "resource_exhausted", "message": "no room"}', b"Retry-After: 3\r\n")
    relay.faults = [busy, reply(503, b'{"code": "unavailable", "message": "shutting down"}')]
    state = random.getstate()
    assert quantd.Client(relay.url).put_model(name, {}).version == 1
    assert 3 <= pauses[0] <= 3.1 and 0.1 <= pauses[1] <= 0.2 and random.getstate() == state
    for settings, attempts in [({"retries": 2}, 3), ({"timeout": 3}, 1)]:
        relay.faults = [busy] * 5
        with pytest.raises(quantd.ResourceExhausted, match="no room"):
            quantd.Client(relay.url, **settings).get_info()
        assert len(relay.faults) == 5 - attempts


def test_a_request_past_a_limit_is_not_repeated(tmp_path, pauses):
    with Daemon(tmp_path, "--max-file", "1MiB") as daemon, pytest.raises(quantd.ResourceExhausted) as raised:
        quantd.Client(daemon.url).quantize(LARGE, scheme={})
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.status, error.code, pauses) == (413, "resource_exhausted", []) and error.request_id


def test_no_daemon_is_unavailable(pauses):
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(quantd.Unavailable, match=f"cannot reach quantd at {url}"):
        quantd.Client(url).put_model("m", {})
    assert len(pauses) == 5


def test_a_timeout_ends_the_call_and_is_told_to_the_daemon(relay):
    relay.faults = ["stall"]
    client = quantd.Client(relay.url, timeout=0.5)
    with pytest.raises(quantd.DeadlineExceeded):
        client.get_info()
    assert 0 < int(re.search(r"Connect-Timeout-Ms: (\d+)", relay.heads[0])[1]) <= 500


def test_another_kind_of_server_is_named(relay):
    relay.faults = [reply(200, b"<html>"), reply(404, b"<html>")]
    for _ in range(2):
        with pytest.raises(quantd.Error, match="not from quantd"):
            quantd.Client(relay.url).get_info()
