"""The command line as a whole: help, usage errors, how it reaches a daemon, and the operator's commands."""

import contextlib
import http.server
import json
import re
import shlex
import shutil
import socket
import sqlite3
import ssl
import stat
import subprocess
import threading

import pytest
from command_line import CONFLICT, DENIED, INVALID, NOT_FOUND, UNREACHABLE, USAGE, quantd, rows
from harness import ROOT, Daemon, free_port


def commands():
    listing = quantd("help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return [re.match(r"  (\S+(?: [a-z]+)?) ", line)[1] for line in listing.splitlines()]


def test_every_command_has_help_and_is_documented():
    manual = (ROOT / "docs/cli.md").read_text()
    assert len(commands()) > 20
    for command in commands():
        text = quantd(*command.split(), "--help").stdout
        assert text.startswith(f"Usage: quantd {command}")
        assert "Example:\n  quantd " in text
        assert quantd("help", *command.split()).stdout == text
        assert f"`{command}" in manual


def test_examples_are_valid_usage(tmp_path):
    """They fail only for want of their files or their daemon."""
    for command in set(commands()) - {"serve", "config check", "backup", "models list"}:
        example = shlex.split(quantd(*command.split(), "-h").stdout.split("Example:\n")[1])
        quantd(*example[1:], cwd=tmp_path, status=(0, NOT_FOUND, UNREACHABLE))


def test_a_group_lists_its_commands():
    assert "models resolve" in quantd("models", "--help").stdout
    listing = quantd("models", status=USAGE).stderr
    assert "models put" in listing
    assert "dequantize" not in listing


def test_version_is_the_daemons(daemon):
    assert quantd("--version").stdout == f"quantd {daemon.call('GET /v1/info').json()['version']}\n"


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("quantise a.npy b.npy", "did you mean `quantd quantize`?"),
        ("model list", "did you mean `quantd models`?"),
        ("models lsit", "did you mean `quantd models list`?"),
        ("export resnet", "did you mean `quantd models export`?"),
        ("xyzzy", 'no command "xyzzy"\n'),
        ("--json info", "flags go after the command"),
        ("quantize a.npy b.npy --block_size 3", "did you mean --block-size?"),
        ("info -json", "did you mean --json?"),
        ("info --url", "--url needs a value"),
        ("info --url=", "--url is empty"),
        ("info --json=1", "takes no value"),
        ("info --json --json", "given twice"),
        ("info extra", '"extra" is one argument too many'),
        ("info --timeout 0", "from 1 to"),
        ("info --url localhost:7420", "must be http://"),
        ("info --url file:///quantd", "must be http://"),
        ("models label resnet prod", "needs NAME LABEL VERSION"),
        ("models label resnet prod three", "three"),
        ("serve --workers 0", "workers is 0"),
    ],
)
def test_wrong_usage_says_what_is_wrong(line, hint):
    result = quantd(*line.split(), status=USAGE)
    assert hint in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(
    "flags", [["--token", "hunter2"], ["--token=hunter2"], ["--url", "http://me:hunter2@[::1]"]]
)
def test_a_secret_on_the_command_line_is_refused_and_not_repeated(flags):
    assert "hunter2" not in quantd("info", *flags, status=USAGE).stderr


def test_config_check_starts_nothing(tmp_path):
    path = tmp_path / "quantd.conf"
    path.write_text(f"data-dir = {tmp_path}/data\nworkers = 2\n")
    assert "valid" in quantd("config", "check", "--config", path).stdout
    assert (
        "absent"
        in quantd("config", "check", "--config", path, "--tokens-file", "absent", status=USAGE).stderr
    )
    path.write_text("workers = 2\nwrokers = 3\n")
    assert "quantd.conf:2" in quantd("config", "check", "--config", path, status=USAGE).stderr
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("# saved on an old Mac\rworkers = 0\r", "CR alone"),
        ("data-dir = ~/quantd\n", "starts with ~"),
        ("listen = 7420\n", "HOST:PORT"),
    ],
)
def test_settings_are_not_misread(tmp_path, text, fault):
    (path := tmp_path / "quantd.conf").write_bytes(text.encode())
    message = quantd("config", "check", "--config", path, status=USAGE).stderr
    assert "quantd.conf:1" in message and fault in message


def test_config_check_allows_for_tokens_that_the_start_makes(tmp_path):
    quantd("config", "check", "--tokens-file", tmp_path / "tokens", "--create-tokens")
    assert not list(tmp_path.iterdir())


def test_health_and_info(daemon):
    assert quantd("health", "--url", daemon.url + "/").stdout == "ready\n"
    expected = daemon.call("GET /v1/info").json()
    assert json.loads(quantd("info", "--json", daemon=daemon).stdout)["limits"] == expected["limits"]
    table = dict(rows(quantd("info", daemon=daemon).stdout))
    assert (table["isa"], table["max_rank"]) == (expected["isa"], "8")
    assert "quantd serve" in quantd("health", status=UNREACHABLE).stderr


def test_no_proxy_stands_before_loopback_or_a_unix_socket(tmp_path):
    proxies = dict.fromkeys(["http_proxy", "all_proxy"], f"http://127.0.0.1:{free_port()}")
    with Daemon(tmp_path / "data", "--listen", f"unix:{tmp_path}/socket") as daemon:
        for url in [daemon.url, f"http://localhost:{daemon.port}", f"unix:{tmp_path}/socket"]:
            assert quantd("models", "list", "--url", url, env=proxies).stdout == "There are no models.\n"


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "timed out" in quantd("info", "--url", url, "--timeout", 1, status=UNREACHABLE).stderr


@contextlib.contextmanager
def web_server(status, tls=None):
    """Answers everything with a page, and notes the Authorization headers."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_response(status)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", "0")
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def do_POST(self):
            self.do_GET()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("answer", "status"), [(200, UNREACHABLE), (404, UNREACHABLE), (307, UNREACHABLE), (401, DENIED)]
)
def test_another_server_is_not_taken_for_a_daemon(answer, status):
    with web_server(answer) as (url, seen):
        assert f"answered HTTP {answer}" in quantd("models", "list", "--url", url, status=status).stderr
    assert seen == [None]


def test_the_token_comes_from_a_file_or_a_variable(tmp_path):
    path = tmp_path / "token"
    with web_server(200) as (url, seen):
        quantd("health", "--url", url, env={"QUANTD_TOKEN": "first"})
        path.write_bytes(b"\xef\xbb\xbfsecond\r\n\r\n")
        quantd("health", "--url", url, "--token-file", path, env={"QUANTD_TOKEN": "first"})
        path.write_text("third\nX-Other: header\n")
        assert "third" not in quantd("health", "--url", url, "--token-file", path, status=INVALID).stderr
    assert seen == ["Bearer first", "Bearer second"]


def test_a_daemon_with_tokens_denies_the_rest(tmp_path):
    (tmp_path / "tokens").write_text(f"read {'r' * 16}\nwrite {'w' * 16}\n")
    with Daemon(tmp_path / "data", "--tokens-file", tmp_path / "tokens") as daemon:
        quantd("health", daemon=daemon)
        assert "QUANTD_TOKEN" in quantd("models", "list", daemon=daemon, status=DENIED).stderr
        for letter, status in [("x", DENIED), ("r", DENIED), ("w", 0)]:
            env = {"QUANTD_TOKEN": letter * 16}
            quantd("models", "put", "m", "-", input="{}", daemon=daemon, env=env, status=status)


def test_https_needs_a_trusted_certificate(tmp_path):
    request = "req -x509 -newkey ed25519 -nodes -keyout key -out crt -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split()], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    with web_server(200, tls) as (url, seen):
        assert "certificate" in quantd("health", "--url", url, status=UNREACHABLE).stderr
        assert not seen
        quantd("health", "--url", url, "--ca-file", tmp_path / "crt")


def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        assert "No space left" in quantd("--version", stdout=full, status=1).stderr


def document(number):
    return {"entries": [{"name": f"v{number}.{index}", "skip": True} for index in range(200)]}


def test_a_backup_taken_during_writes_restores_whole_versions(tmp_path):
    answered, stop = [0], threading.Event()

    def write(daemon):
        while not stop.is_set():
            answered.append(
                daemon.call("PUT /v1/models/m", document(answered[-1] + 1)).ok().json()["version"]
            )

    (tmp_path / "conf").write_text(f"data-dir = {tmp_path}/live\n")
    (tmp_path / "backups").mkdir()
    least = {}
    with Daemon(tmp_path / "live") as daemon:
        answered.append(daemon.call("PUT /v1/models/m", document(1)).ok().json()["version"])
        writer = threading.Thread(target=write, args=[daemon])
        writer.start()
        try:
            while len(least) < 4 or (answered[-1] < 20 and len(least) < 1000):
                path = tmp_path / "backups" / f"{len(least)}.db"
                least[path] = answered[-1]
                quantd("backup", path, "--config", tmp_path / "conf")
        finally:
            stop.set()
            writer.join()
    assert set((tmp_path / "backups").iterdir()) == set(least)
    assert answered[-1] >= 20

    for path in list(least)[-4:]:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        restored = tmp_path / path.stem
        restored.mkdir(0o700)
        shutil.copy(path, restored / "quantd.db")
        with contextlib.closing(sqlite3.connect(path)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        with Daemon(restored) as daemon:
            listed = json.loads(quantd("models", "versions", "m", "--json", daemon=daemon).stdout)["versions"]
            assert len(listed) == listed[0]["version"] >= least[path]
            for number in range(1, len(listed) + 1):
                entries = daemon.call(f"GET /v1/models/m@{number}").json()["entries"]
                assert [entry["name"] for entry in entries] == [
                    e["name"] for e in document(number)["entries"]
                ]
            assert daemon.call("PUT /v1/models/m", document(0)).json()["version"] == len(listed) + 1


def test_a_backup_replaces_nothing_and_leaves_nothing_when_it_fails(tmp_path, daemon):
    out = tmp_path / "out"
    out.mkdir()
    (out / "old.db").write_text("precious")
    quantd("backup", out / "old.db", "--data-dir", daemon.data_dir, status=CONFLICT)
    quantd("backup", out / "new.db", "--data-dir", tmp_path / "none", status=NOT_FOUND)
    quantd("backup", out / "new.db", "--data-dir", daemon.data_dir, most_file_bytes=4096, status=1)
    (tmp_path / "quantd.db").write_text("no database" * 100)
    assert "not a database" in quantd("backup", out / "new.db", "--data-dir", tmp_path, status=1).stderr
    assert {path.name: path.read_text() for path in out.iterdir()} == {"old.db": "precious"}
    assert not (tmp_path / "none").exists()
