"""What only PostgreSQL has: several daemons on one store, outages, a password and `quantd migrate`."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import quantd
from calibration_calls import Calibration, expected_summary, message
from command_line import CONFLICT, INVALID, NOT_FOUND, USAGE
from command_line import quantd as run
from harness import BUILD, ROOT, Daemon, code_blocks, free_port, needs_full
from model_calls import Model, affine, pin
from postgres import wait_until

AWAY = (503, "unavailable", "the database is away")
FAILED = 1
SECRET = "hunter2"
X = message("x", [1, 2])


@pytest.fixture
def start(url, tmp_path):
    """Starts a daemon on the test's database. None of them may log the password."""
    with open(tmp_path / "log", "a") as log, contextlib.ExitStack() as daemons:
        yield lambda *flags: daemons.enter_context(
            Daemon(tmp_path, "--database", url, "--log-level", "debug", *flags, stderr=log)
        )
    assert SECRET not in (tmp_path / "log").read_text()


def scale_of(daemon, reference):
    return Model(daemon, reference).params("x")[0]["scales"][0]


def put(daemon, name, scale):
    return Model(daemon, name).put([affine("x", scale)]).ok().json()["version"]


def is_up(daemon):
    return b"\nquantd_database_up 1\n" in daemon.call("GET /metrics").body


def sessions(postgres, url, column="pid"):
    where = "application_name = 'quantd' AND datname = current_database()"
    return postgres.sql(f"SELECT {column} FROM pg_stat_activity WHERE {where} ORDER BY pid", url)


def test_the_stores_unit_tests(url):
    subprocess.run([BUILD / "tests/store_test"], env=os.environ | {"QUANTD_TEST_DATABASE": url}, check=True)


def test_replicas_that_start_together_see_each_others_writes_at_once(start):
    with ThreadPoolExecutor(3) as pool:
        replicas = list(pool.map(lambda _: start(), range(3)))
    for version in range(1, 20):
        writer, labeller, reader = np.roll(replicas, version)
        assert put(writer, "m", version) == version
        Model(labeller, "m").label("prod", version).ok()
        assert scale_of(reader, "m@prod") == scale_of(reader, "m") == version


def test_replicas_that_start_together_make_one_file_of_tokens(start, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        replicas = list(
            pool.map(lambda _: start("--tokens-file", tmp_path / "t", "--create-tokens"), range(4))
        )
    token = (tmp_path / "t").read_text().split()[1]
    for replica in replicas:
        replica.call("GET /v1/models", headers={"Authorization": f"Bearer {token}"}).ok()


def test_writers_on_two_replicas_lose_nothing_and_count_a_batch_once(start):
    replicas = start(), start()
    Model(replicas[0], "m").put([affine(f"t{turn}", 1) for turn in range(24)]).ok()

    def write(turn):
        version = Model(replicas[turn % 2], "m").force(pin(f"t{turn}", 2)).ok().json()["version"]
        batch = Calibration(replicas[turn % 2], "c").send(message("x", [turn // 2]), batch_id=str(turn // 2))
        return version, batch.ok().json()["duplicate"]

    with ThreadPoolExecutor(12) as pool:
        versions, duplicates = zip(*pool.map(write, range(24)), strict=True)
    assert (sorted(versions), sum(duplicates)) == (list(range(2, 26)), 12)
    assert len(Model(replicas[1], "m").get().json()["forced"]) == 24
    assert Calibration(replicas[1], "c").summaries() == [expected_summary(np.arange(12))]


def test_the_manuals_way_to_carry_a_nodes_calibration_over(start, tmp_path):
    [code] = code_blocks("scaling.md")
    values, replica = np.random.default_rng(0).normal(size=(2, 1000)).astype(np.float32), start()
    for node in (0, 1):
        with Daemon(tmp_path / str(node)) as own, quantd.Client(own.url) as local:
            local.observe("run", {"x": values[node]})
            with quantd.Client(replica.url) as shared:
                exec(code * 2, {"local": local, "shared": shared, "node_name": str(node)})
    assert Calibration(replica, "run").summaries() == [expected_summary(values)]


def test_an_idle_daemon_keeps_its_connections(postgres, url, start):
    start()
    before = sessions(postgres, url)
    time.sleep(0.4)  # several pings
    assert sessions(postgres, url) == before
    assert len(before) == 2


@pytest.mark.parametrize("is_listening", [True, False])
def test_a_delete_reaches_every_cache_within_a_second(postgres, url, start, is_listening):
    writer, reader = start(), start()
    for name in ("deleted", "kept"):
        put(writer, name, 1)
        assert scale_of(reader, f"{name}@1") == 1
    if not is_listening:
        reader.process.send_signal(signal.SIGSTOP)
        sessions(postgres, url, "pg_terminate_backend(pid)")
    deleted = Model(writer, "deleted").call("DELETE")
    reader.process.send_signal(signal.SIGCONT)
    deleted.ok()
    wait_until(lambda: Model(reader, "deleted@1").get().status == 404, seconds=1)
    assert scale_of(reader, "kept@1") == 1


def test_a_number_that_a_restored_database_gives_again_is_not_served_from_the_cache(postgres, url, start):
    daemon = start()
    put(daemon, "m", 1), put(daemon, "other", 2)
    postgres.sql("UPDATE versions SET document = (SELECT document FROM versions WHERE name = 'other')", url)
    assert scale_of(daemon, "m@1") == 1
    sessions(postgres, url, "pg_terminate_backend(pid)")
    wait_until(lambda: scale_of(daemon, "m@1") == 2)


@contextlib.contextmanager
def stopped(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


@contextlib.contextmanager
def frozen(postgres):
    """As when the network drops everything: no answer and no refusal."""
    postgres.signal_all(signal.SIGSTOP)
    try:
        yield
    finally:
        postgres.signal_all(signal.SIGCONT)


@pytest.mark.parametrize("outage", [stopped, frozen])
def test_an_outage_stops_only_what_needs_the_database(postgres, start, tmp_path, outage):
    daemon = start("--workers", 1, "--database-connections", 2)
    put(start(), "uncached", 1)
    put(daemon, "m", 0.5)
    Model(daemon, "m").label("prod", 1).ok()
    needy = [
        *(Model(daemon, reference).get for reference in ("m", "m@prod", "uncached@1")),
        lambda: Model(daemon, "m").put([]),
        lambda: Model(daemon, "m").call("DELETE"),
        lambda: Calibration(daemon, "c").send(X),
        lambda: daemon.call("GET /v1/calibrations"),
        lambda: daemon.call("POST /v1/quantize", {"tensors": [X], "model": "m"}),
    ]
    with outage(postgres), ThreadPoolExecutor(len(needy)) as pool:
        began = time.monotonic()
        replies = [pool.submit(call) for call in needy]
        wait_until(lambda: not is_up(daemon))
        for source in ({"model": "m@1"}, {"params": {"scales": [0.5]}}):
            reply = daemon.call("POST /v1/quantize", {"tensors": [X]} | source)
            assert reply.ok().json()["tensors"][0]["values"] == [2, 4]
        assert scale_of(daemon, "m@1") == 0.5
        for path in ("/readyz", "/v1/info", "/v1/models/m@1"):
            daemon.call(f"GET {path}").ok()
        assert outage is stopped or not any(reply.done() for reply in replies)
        for reply in replies:
            reply.result().fails(*AWAY)
            assert SECRET.encode() not in reply.result().body
        assert time.monotonic() - began < 10
        wait_until(lambda: "database lost" in (tmp_path / "log").read_text())
    wait_until(lambda: is_up(daemon))
    assert put(daemon, "m", 2) == 2
    Calibration(daemon, "c").call("GET").fails(404, "not_found")
    wait_until(lambda: "database back" in (tmp_path / "log").read_text())


@contextlib.contextmanager
def writes_held_up(postgres, url):
    with subprocess.Popen(
        postgres.client("psql", "-Xq", "-d", url), stdin=subprocess.PIPE, text=True
    ) as psql:
        print("BEGIN; LOCK TABLE models IN EXCLUSIVE MODE;", file=psql.stdin, flush=True)
        held = "SELECT 1 FROM pg_locks WHERE relation = 'models'::regclass AND mode = 'ExclusiveLock'"
        wait_until(lambda: postgres.sql(held, url))
        yield


def test_a_write_that_waits_past_its_deadline_gives_up_its_connection(postgres, url, start):
    daemon = start("--database-connections", 2)
    put(daemon, "m", 1)
    with writes_held_up(postgres, url):
        for name in "abc":
            reply = Model(daemon, name).call("PUT", body={}, headers={"Connect-Timeout-Ms": "100"})
            reply.fails(504, "deadline_exceeded")
        assert scale_of(daemon, "m") == 1
    assert put(daemon, "a", 1) == 1


@needs_full
def test_a_replica_that_freezes_in_a_write_loses_its_turn(postgres, url, start):
    sleeper, other = start(), start()
    with ThreadPoolExecutor(1) as pool:
        with writes_held_up(postgres, url):
            reply = pool.submit(Model(sleeper, "m").put, [affine("x", 1)])
            wait_until(lambda: "Lock" in sessions(postgres, url, "wait_event_type"))
            sleeper.process.send_signal(signal.SIGSTOP)
        late = Model(other, "m").put([affine("x", 2)])
        sleeper.process.send_signal(signal.SIGCONT)
    assert late.ok().json()["version"] == 1
    reply.result().fails(*AWAY)
    assert scale_of(sleeper, "m@1") == 2


def test_the_client_does_not_repeat_a_write_whose_commit_was_cut_off(postgres, url, start):
    daemon = start()
    postgres.sql(
        """CREATE SEQUENCE commits;
        CREATE FUNCTION cut() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$BEGIN
            IF nextval('commits') = 1 THEN
                PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(9);
            END IF;
            RETURN NULL;
        END$$;
        CREATE CONSTRAINT TRIGGER cut AFTER INSERT ON versions INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION cut()""",
        url,
    )
    with quantd.Client(daemon.url) as client:
        with pytest.raises(quantd.Unavailable, match=r"may or may not have been stored.*not sent again"):
            client.put_model("m", {"entries": []})
        assert client.put_model("m", {"entries": []}).version == 1


def serve(tmp_path, *flags, **options):
    return run("serve", "--listen", f"127.0.0.1:{free_port()}", "--data-dir", tmp_path, *flags, **options)


@pytest.mark.parametrize(
    ("url", "status", "text"),
    [
        ("postgresql://quantd:hunter2@{server}/postgres", FAILED, "password authentication failed"),
        ("postgresql://quantd@{server}/postgres?password=hunter2", FAILED, "authentication failed"),
        ("postgresql://quantd:hunter2@{nobody}/postgres", FAILED, "refused"),
        ("postgresql://quantd:a@hunter2@{server}/postgres", USAGE, "%40"),
        ("postgresql://quantd:1/hunter2@{server}/postgres", USAGE, "%2F"),
        ("postgresql://quantd:hunter2%zz@{server}/postgres", USAGE, "%25"),
        ("postgresql://{server}/postgres?password=a&hunter2", USAGE, "%26"),
        ("postgresql://quantd:hunter2", USAGE, "malformed"),
        ("mysql://quantd:hunter2@{server}/postgres", USAGE, "postgresql://"),
        ("user=quantd password=hunter2", USAGE, "postgresql://"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(postgres, tmp_path, url, status, text):
    url = url.format(server=f"127.0.0.1:{postgres.port}", nobody=f"127.0.0.1:{free_port()}")
    result = serve(tmp_path, "--database", url, status=status)
    assert text in result.stderr
    assert SECRET not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "words",
    ["serve", "serve --data-dir", "serve --workers", "serve --config", "migrate", "migrate --databse"],
)
def test_a_url_in_the_wrong_place_is_not_quoted(words):
    url = f"postgresql://quantd:hunter2@127.0.0.1:{free_port()}/quantd"
    assert SECRET not in run(*words.split(), url, status=USAGE).stderr


def test_the_urls_parameters_reach_libpq(postgres, url, tmp_path):
    ssl = f"sslmode=verify-full&sslrootcert={postgres.folder}/data/server.crt"
    for parameters, is_encrypted in [(ssl, "t"), ("sslmode=disable", "f")]:
        with Daemon(tmp_path, "--database", f"{url}?{parameters}&application_name={is_encrypted}"):
            query = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
            assert postgres.sql(f"{query} WHERE application_name = '{is_encrypted}'") == [is_encrypted]


def test_a_database_that_does_not_fit_is_refused(postgres, url, start, tmp_path):
    with postgres.database("ENCODING 'LATIN1' TEMPLATE template0") as latin:
        assert "ENCODING 'UTF8'" in serve(tmp_path, "--database", latin, status=FAILED).stderr
    start()
    postgres.sql("INSERT INTO quantd_schema VALUES (99)", url)
    assert "schema version 99 is newer" in serve(tmp_path, "--database", url, status=FAILED).stderr


def test_a_dump_restores_the_store(postgres, url, start, tmp_path):
    put(start(), "m", 0.5)
    assert "pg_dump" in run("backup", tmp_path / "out", env={"QUANTD_DATABASE": url}, status=CONFLICT).stderr
    dump = subprocess.check_output(postgres.client("pg_dump", "--format=custom", "-d", url))
    with postgres.database() as restored:
        subprocess.run(postgres.client("pg_restore", "-d", restored), input=dump, check=True)
        with Daemon(tmp_path, "--database", restored) as daemon:
            assert (scale_of(daemon, "m@1"), put(daemon, "m", 1)) == (0.5, 2)


def migrate(folder, url, **options):
    return run("migrate", "--data-dir", folder, "--database", url, **options)


def everything(daemon):
    listed = daemon.call("GET /v1/models").ok().json()["models"]
    paths = ["/v1/models", "/v1/calibrations", Calibration(daemon, "résnet").path]
    for model in (Model(daemon, each["name"]) for each in listed):
        versions = model.call("GET", "/versions").ok().json()["versions"]
        paths += [f"{model.path}/versions", *(f"{model.path}@{each['version']}" for each in versions)]
    return {path: daemon.call(f"GET {path}").ok().body for path in paths}


def test_migrate_moves_everything(url, start, tmp_path):
    random, old = np.random.default_rng(0), tmp_path / "old"
    with Daemon(old) as daemon:
        for name, scale in [("résnet", 1), ("résnet", 2), ("Zebra", 3), ("deleted", 4)]:
            Model(daemon, name).call("PUT", "?author=me", {"entries": [affine("x", scale)]}).ok()
        Model(daemon, "empty").put([]).ok()
        Model(daemon, "résnet").label("prod", 1).ok()
        Model(daemon, "deleted").call("DELETE").ok()
        # More than goes in one flight.
        arrays = {f"t{index}": random.normal(size=4000).astype(np.float32) for index in range(300)}
        Calibration(daemon, "résnet").observe_all(arrays).ok()
        Calibration(daemon, "résnet").send(X, batch_id="first").ok()
        before = everything(daemon)
        assert "in use" in migrate(old, url, status=FAILED).stderr
    assert "312 rows" in migrate(old, url).stdout
    assert "already holds" in migrate(old, url, status=CONFLICT).stderr
    daemon = start()
    assert everything(daemon) == before
    assert Calibration(daemon, "résnet").send(X, batch_id="first").ok().json()["duplicate"]
    assert put(daemon, "deleted", 1) == 2
    with Daemon(old) as daemon:
        assert everything(daemon) == before


def test_a_failed_migration_leaves_nothing_and_can_be_repeated(postgres, url, start, tmp_path):
    def edit(statement):
        with contextlib.closing(sqlite3.connect(tmp_path / "quantd.db", isolation_level=None)) as file:
            file.execute(statement)

    migrate(tmp_path, url, status=NOT_FOUND)
    shutil.copy(ROOT / "tests/fixtures/schema-1.db", tmp_path / "quantd.db")
    edit("INSERT INTO labels VALUES ('damaged', CAST(x'ff' AS TEXT), 1)")
    assert "UTF8" in migrate(tmp_path, url, status=INVALID).stderr
    assert postgres.sql("SELECT name FROM models", url) == []
    edit("DELETE FROM labels WHERE name = 'damaged'")
    migrate(tmp_path, url)
    assert Model(start(), "résnet@prod").params("bias")[0]["scales"] == [0.125, 0.0625]
