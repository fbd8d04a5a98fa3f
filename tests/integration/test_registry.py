"""The registry under crashes, races, a full disk and load. QUANTD_TEST_FULL=1 runs the full counts."""

import contextlib
import http.client
import itertools
import random
import resource
import shutil
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BINARY, FULL, ROOT, SANITIZED, Daemon, free_port
from model_calls import Model, affine, pin


def layers(scale, count=40):
    return [affine(f"layer{index}", scale) for index in range(count)]


def scales_of(document):
    return [entry["params"][0]["affine_params"]["scale"] for entry in document["entries"]]


def write_until_killed(model, numbers, answered):
    """Notes each answered version, with the scale of its entries or of the pin that it set."""
    with contextlib.suppress(OSError, http.client.HTTPException):
        for number in numbers:
            reply = model.force(pin("layer0", number)) if number % 3 == 0 else model.put(layers(number))
            if reply.status != 404:
                answered.append((reply.ok().json()["model"], number))


def check_survivors(daemon, names, answered, checked):
    """Reads every version that is new since the last call, whether it was answered or not."""
    documents = {}
    for name in names:
        latest = (
            Model(daemon, name).call("GET", "/versions?page_size=1").json().get("versions", [{"version": 0}])
        )
        for version in range(checked[name] + 1, latest[0]["version"] + 1):
            document = documents[f"{name}@{version}"] = Model(daemon, f"{name}@{version}").get().ok().json()
            assert scales_of(document) == scales_of(document)[:1] * 40
            assert document["forced"] or name not in checked["pinned"]
            checked["pinned"] |= {name} if document["forced"] else set()
        assert latest[0]["version"] >= checked[name]
        checked[name] = latest[0]["version"]
    assert len({version for version, _ in answered}) == len(answered)
    for version, number in answered:
        if number % 3 == 0:
            assert documents[version]["forced"] == [pin("layer0", number)]
        else:
            assert scales_of(documents[version])[0] == number


def test_kill_9_during_writes_loses_nothing_answered_and_leaves_no_half_version(tmp_path, store):
    rng, numbers, names = random.Random(1), itertools.count(1), ["a", "b"]
    checked, answered, total = {"a": 0, "b": 0, "pinned": set()}, [], 0
    for _ in range(200 if FULL else 8):
        daemon = Daemon(tmp_path, *store, "--workers", 4)
        with ThreadPoolExecutor(4) as pool:
            try:
                check_survivors(daemon, names, answered, checked)
                answered.clear()
                writers = [
                    pool.submit(write_until_killed, Model(daemon, n), numbers, answered) for n in names * 2
                ]
                while not answered and not writers[0].done():
                    time.sleep(0.001)
                time.sleep(rng.uniform(0, 0.05))
            finally:
                daemon.kill()
        for writer in writers:
            writer.result()
        total += len(answered)
    with Daemon(tmp_path, *store) as daemon:
        check_survivors(daemon, names, answered, checked)
    print(f"{total} answered writes, {checked['a'] + checked['b']} versions")


@pytest.fixture(scope="module")
def busy(tmp_path_factory, module_store):
    with Daemon(tmp_path_factory.mktemp("busy"), *module_store, "--workers", 8) as running:
        yield running


def at_once(count, call):
    barrier = threading.Barrier(count)

    def run(index):
        barrier.wait()
        return call(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


@pytest.mark.parametrize("if_version", [0, 1])
def test_of_32_writers_with_one_if_version_exactly_one_wins(busy, name, if_version):
    model = Model(busy, name)
    if if_version:
        model.put([]).ok()
    replies = at_once(
        32, lambda i: model.call("PUT", f"?if_version={if_version}", {"entries": layers(i + 1)})
    )
    statuses = [reply.status for reply in replies]
    assert sorted(statuses) == [200] + [409] * 31
    assert scales_of(model.get().json())[0] == statuses.index(200) + 1


def test_32_writers_of_different_pins_lose_none(busy, name):
    model = Model(busy, name)
    model.put(layers(1)).ok()
    versions = at_once(32, lambda i: model.force(pin(f"layer{i}", 2)).ok().json()["version"])
    assert sorted(versions) == list(range(2, 34))
    assert len(model.get().json()["forced"]) == 32


def test_a_reader_during_writes_sees_one_whole_version(busy, name):
    model, last = Model(busy, name), 60
    model.put(layers(1)).ok()

    def work(index):
        if index == 0:
            return [model.put(layers(version)).ok() for version in range(2, last + 1)]
        seen = [0]
        while seen[-1] < last and len(seen) < 100000:
            reply = model.resolve(*(f"layer{i}" for i in range(40))).ok().json()
            seen.append(int(reply["model"].split("@")[1]))
            assert [t["params"]["scales"] for t in reply["tensors"]] == [[seen[-1]]] * 40
        assert seen == sorted(seen)
        assert seen[-1] == last

    at_once(4, work)


def test_a_full_disk_is_a_clear_error_while_reads_go_on(tmp_path):
    with Daemon(tmp_path, "--model-cache", "1K") as daemon:
        model = Model(daemon, "m")
        room = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (400_000, room[1]))
        for version in range(1, 100):
            reply = model.put(layers(version, 2000))
            if reply.status != 200:
                break
        reply.fails(429, "resource_exhausted", "disk", "full")
        assert model.params("layer7")[0]["scales"] == [version - 1]
        assert daemon.call("GET /v1/models").ok().json()["models"][0]["version"] == version - 1
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, room)
        assert model.put(layers(0.5)).ok().json()["version"] == version


def refusal(data_dir):
    command = [BINARY, "serve", "--listen", f"127.0.0.1:{free_port()}", "--data-dir", data_dir]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert done.returncode > 0
    return done.stderr


def test_a_second_daemon_on_the_directory_refuses_to_start(daemon, name):
    assert "in use by another quantd" in refusal(daemon.data_dir)
    Model(daemon, name).put([]).ok()


def test_a_newer_schema_is_refused_and_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "quantd.db")) as database:
        database.execute("PRAGMA user_version = 99")
    before = (tmp_path / "quantd.db").read_bytes()
    assert "schema version 99 is newer" in refusal(tmp_path)
    assert (tmp_path / "quantd.db").read_bytes() == before


def test_a_file_that_is_no_database_is_refused(tmp_path):
    (tmp_path / "quantd.db").write_text("some notes, and long enough to have a header")
    assert "quantd.db: the store failed: file is not a database" in refusal(tmp_path)


def test_a_store_of_schema_1_opens(tmp_path):
    shutil.copy(ROOT / "tests/fixtures/schema-1.db", tmp_path / "quantd.db")
    with Daemon(tmp_path) as daemon:
        versions = Model(daemon, "résnet").call("GET", "/versions").ok().json()["versions"]
        assert [(v["version"], v["author"], v["labels"]) for v in versions] == [
            (2, "ci", []),
            (1, "", ["prod"]),
        ]
        assert Model(daemon, "résnet@prod").params("bias")[0]["scales"] == [0.125, 0.0625]
        assert Model(daemon, "résnet").params("bias")[0]["scales"] == [0.5, 0.25]
        assert Model(daemon, "deleted").put([]).ok().json()["version"] == 2


def test_many_models_pass_through_a_small_cache(tmp_path):
    """Each model takes about 35 KiB compiled, so the cache holds about 100."""
    count = 10000 if FULL else 800
    with Daemon(tmp_path, "--model-cache", "3500K", "--workers", 2) as daemon:
        before = daemon.memory_mib()
        for index in range(count):
            Model(daemon, f"m{index}").put(
                [*layers(index + 1, 20), {"name_regex": f"^r{index}$", "skip": True}]
            ).ok()
        for index in random.Random(1).sample(range(count), count):
            layer, skipped = Model(daemon, f"m{index}").tensors("layer19", f"r{index}")
            assert (layer["params"]["scales"], skipped["skip"]) == ([index + 1], True)
        grown = daemon.memory_mib("VmHWM") - before
        print(f"{count} models: memory grew by {grown:.1f} MiB")
        assert SANITIZED or grown < 3.5 + 6  # the cache, and what requests, SQLite and code pages take


def test_a_document_of_100000_entries_survives_a_restart(tmp_path, store):
    count = 100000 if FULL or not (SANITIZED or store) else 10000
    with Daemon(tmp_path, *store) as daemon:
        Model(daemon, "large").put([affine(f"t{i}", i + 1) for i in range(count)]).ok()
    with Daemon(tmp_path, *store) as daemon:
        params = Model(daemon, "large").params(*(f"t{i}" for i in range(count)))
    assert [p["scales"][0] for p in params] == list(range(1, count + 1))
