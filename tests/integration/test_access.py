"""Tokens, TLS, and keeping web pages out."""

import contextlib
import http.client
import signal
import ssl
import subprocess

import pytest
from harness import BINARY, Daemon, free_port
from wire import wait_until

WRITE, READ = "w" * 24, "r" * 24


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def refusal(tmp_path, *flags):
    command = [BINARY, "serve", "--data-dir", tmp_path / "data", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert result.returncode != 0
    return result.stderr


@pytest.fixture
def tokens(tmp_path):
    path = tmp_path / "tokens"
    path.write_bytes(f"\ufeff# the team\r\nwrite {WRITE} trainer # note\r\n\r\n  read\t{READ}".encode())
    return path


def test_every_operation_needs_a_token_and_every_write_a_write_token(tmp_path, tokens):
    with Daemon(tmp_path / "data", "--tokens-file", tokens) as daemon:
        paths = daemon.call("GET /openapi.json", headers=bearer(READ)).ok().json()["paths"]
        methods = [path for path in paths if path.startswith("/quantd.v1.Quantd/")]
        denied = set()
        for path in methods:
            daemon.call(f"POST {path}", {}).fails(401, "unauthenticated")
            daemon.call(f"POST {path}", {}, headers=bearer(WRITE[:-1])).fails(401, "unauthenticated")
            assert daemon.call(f"POST {path}", {}, headers=bearer(WRITE)).status not in (401, 403)
            if daemon.call(f"POST {path}", {}, headers=bearer(READ)).status == 403:
                denied.add(path.split("/")[-1])
        of_models = {"PutModel", "DeleteModel", "SetLabel", "DeleteLabel", "Force", "Unforce"}
        assert denied == of_models | {"Observe", "Merge", "Solve", "DeleteCalibration"}
        assert daemon.call("GET /metrics").headers["WWW-Authenticate"] == "Bearer"
        daemon.call("GET /healthz").ok()


def test_a_named_token_is_the_author(tmp_path, tokens):
    with Daemon(tmp_path / "data", "--tokens-file", tokens) as daemon:
        daemon.call("PUT /v1/models/m?author=somebody", {}, headers=bearer(WRITE)).ok()
        versions = daemon.call("GET /v1/models/m/versions", headers=bearer(READ)).ok().json()["versions"]
    assert versions[0]["author"] == "trainer"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing\n", "no token"),
        (f"{WRITE}\n", "line 1"),
        (f"read {READ}\nadmin {WRITE}\n", "line 2"),
        ("write short\n", "16 or more"),
        (f"read {WRITE}\nwrite {WRITE}\n", "earlier line"),
    ],
)
def test_a_bad_tokens_file_stops_the_start_without_showing_a_token(tmp_path, text, cause):
    (tmp_path / "tokens").write_text(text)
    message = refusal(tmp_path, "--tokens-file", tmp_path / "tokens")
    assert cause in message
    assert WRITE not in message


def test_tokens_are_created_once_and_in_private(tmp_path):
    path = tmp_path / "data" / "tokens"
    seen = set()
    for _ in range(2):
        with Daemon(tmp_path / "data", "--tokens-file", path, "--create-tokens") as daemon:
            seen.add(path.read_text())
            daemon.call("PUT /v1/models/m", {}, headers=bearer(path.read_text().split()[1])).ok()
    assert len(seen) == 1
    assert path.stat().st_mode & 0o777 == 0o600


def test_an_address_beyond_loopback_needs_tokens_or_consent(tmp_path, tokens):
    for host in ("0.0.0.0", "[::]"):
        assert "allow-anonymous" in refusal(tmp_path, "--listen", f"{host}:{free_port()}")
    for flags in (["--allow-anonymous"], ["--tokens-file", tokens]):
        subprocess.run([BINARY, "config", "check", "--listen", "0.0.0.0:7420", *flags], check=True)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:3000", "Host": "localhost:7420"}, 403),
        ({"Host": "rebound.example:7420"}, 403),
        ({"Host": "localhost.example", "Origin": "http://localhost.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "localhost:7420", "Origin": "http://localhost:7420"}, 200),
        ({"Host": "[::1]:7420"}, 200),
    ],
)
def test_a_web_page_cannot_call(daemon, headers, status):
    assert daemon.call("GET /v1/models", headers=headers).status == status


def test_a_proxy_s_name_can_be_allowed(tmp_path):
    with Daemon(tmp_path, "--allow-host", "quantd.internal") as daemon:
        daemon.call("GET /v1/models", headers={"Host": "quantd.internal:80"}).ok()


def test_sighup_replaces_tokens_unless_the_new_ones_are_bad(tmp_path, tokens):
    log = tmp_path / "log"
    with log.open("w") as output, Daemon(tmp_path / "data", "--tokens-file", tokens, stderr=output) as daemon:
        tokens.write_text("write oops\n")
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "not reloaded" in log.read_text())
        daemon.call("GET /v1/models", headers=bearer(READ)).ok()
        tokens.write_text(f"write {'n' * 24}\n")
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: daemon.call("GET /v1/models", headers=bearer("n" * 24)).status == 200)
        daemon.call("GET /v1/models", headers=bearer(READ)).fails(401, "unauthenticated")


@pytest.mark.parametrize("setting", ["workers", "log-level", "create-tokens", "tokens-file"])
def test_sighup_does_not_log_a_password_under_the_wrong_setting(tmp_path, setting):
    log, config = tmp_path / "log", tmp_path / "quantd.conf"
    config.touch()
    with log.open("w") as output, Daemon(tmp_path / "data", "--config", config, stderr=output) as daemon:
        config.write_text(f"{setting} = postgresql://quantd:hunter2@127.0.0.1/quantd\n")
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "not reloaded" in log.read_text())
    assert "postgresql://" in log.read_text()
    assert "hunter2" not in log.read_text()


def make_certificate(folder):
    """Writes certificate.pem and key.pem, and gives a context that trusts only them."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return ssl.create_default_context(cafile=folder / "certificate.pem")


class SecureDaemon(Daemon):
    def __init__(self, folder):
        self.trust = make_certificate(folder)
        files = ["--tls-certificate", folder / "certificate.pem", "--tls-key", folder / "key.pem"]
        super().__init__(folder / "data", *files)

    def connect(self):
        return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=60, context=self.trust)

    def is_trusted(self):
        with contextlib.suppress(ssl.SSLCertVerificationError):
            return self.call("GET /healthz").status == 200
        return False


def test_tls_carries_large_bodies_and_sighup_replaces_the_certificate(tmp_path):
    with SecureDaemon(tmp_path) as daemon, contextlib.closing(daemon.connect()) as kept:
        call = "POST /v1/dequantize?dtype=i8&shape=5000000&params.scales=2"
        reply = daemon.call(call, b"\1" * 5000000, "application/octet-stream")
        assert reply.ok().body == b"\0\0\0\x40" * 5000000
        kept.connect()
        daemon.trust = make_certificate(tmp_path)
        assert not daemon.is_trusted()
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(daemon.is_trusted)
        kept.request("GET", "/v1/models")
        assert kept.getresponse().status == 200


def test_a_key_of_another_certificate_stops_the_start(tmp_path):
    make_certificate(tmp_path)
    (tmp_path / "key.pem").rename(tmp_path / "old.pem")
    make_certificate(tmp_path)
    flags = ["--tls-certificate", tmp_path / "certificate.pem", "--tls-key", tmp_path / "old.pem"]
    assert "do not match" in refusal(tmp_path, *flags)
