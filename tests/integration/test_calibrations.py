"""Calibrations through the daemon: any order gives one summary, and nothing that was answered is lost."""

import contextlib
import http.client
import itertools
import json
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import ml_dtypes
import numpy as np
import pytest
from calibration_calls import Calibration, expected_summary, leb128, message
from command_line import CONFLICT, NOT_FOUND, quantd, rows
from harness import FULL, ROOT, SANITIZED, Daemon, code_blocks, needs_torch
from model_calls import Model, affine, pin
from wire import NPY, npy

METHODS = ("minmax", "percentile", "magnitude", "entropy", "mse")
ONE_TWO = {"name": "x", "count": 2, "min": 1, "max": 2, "keys": [260096, 262144], "counts": [1, 1]}


@pytest.fixture
def daemon(daemon_on_each_store):
    return daemon_on_each_store


@pytest.fixture
def calibration(daemon, name):
    return Calibration(daemon, name)


def awkward(random, count):
    """Values of many sizes, among zeros, masks and non-finite ones."""
    values = random.normal(size=count) * 2.0 ** random.integers(-random.integers(1, 40), 4, count)
    values *= 2.0 ** random.integers(-110, 100)
    special = np.array([0, -0.0, np.nan, np.inf, -np.inf, -65504, -3.4e38, 1e-45])
    return np.where(random.random(count) < 0.1, random.choice(special, count), values).astype(np.float32)


def cut(random, values, most):
    return np.split(values, np.sort(random.integers(0, len(values) + 1, random.integers(most))))


@pytest.mark.parametrize("seed", range(100 if FULL else 8))
def test_any_order_batching_clients_or_merge_tree_gives_one_answer(daemon, name, seed):
    random = np.random.default_rng(seed)
    values = awkward(random, int(random.choice([50, 3000, 40_000])))
    whole, shuffled, rising, *nodes = (Calibration(daemon, f"{name}-{index}") for index in range(9))
    whole.observe(values).ok()
    with ThreadPoolExecutor(6) as clients:
        for reply in clients.map(shuffled.observe, cut(random, random.permutation(values), 20)):
            reply.ok()
    for batch in cut(random, values[np.argsort(np.abs(values))], 8):
        rising.observe(batch.astype(np.float64)).ok()
    for node, batch in zip(nodes, np.array_split(random.permutation(values), len(nodes)), strict=True):
        node.observe(batch).ok()
    while len(nodes) > 1:
        leaf = nodes.pop(random.integers(len(nodes)))
        nodes[random.integers(len(nodes))].merge(*leaf.summaries()).ok()

    assert whole.summaries() == [expected_summary(values)]
    for other in (shuffled, rising, *nodes):
        assert other.call("GET").body == whole.call("GET").body
        for method in METHODS:
            assert other.solved({"method": method}) == whole.solved({"method": method})


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_the_dtype_does_not_matter(calibration, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        calibration.observe_all({"narrow": every, "wide": every.astype(np.float32)}).ok()
        assert calibration.summaries() == [expected_summary(every, name) for name in ("narrow", "wide")]


def test_a_large_tensor_is_the_same_streamed_as_split_among_workers(tmp_path):
    values = np.tile(awkward(np.random.default_rng(0), 100_003), 32).reshape(-1, 8)
    with Daemon(tmp_path, "--workers", 3) as daemon:
        calibration = Calibration(daemon, "c")
        calibration.observe(values, "streamed", axis=1).ok()
        # A file in Fortran order is handed over whole.
        calibration.call("POST", "/observe", npy(np.asfortranarray(values)), NPY, name="split", axis=1).ok()
        split, streamed = calibration.summaries()
    assert split == streamed | {"name": "split"}
    del split["channels"]
    assert split == expected_summary(values, "split")


def test_no_values_make_a_summary_large(calibration):
    every_key = (np.arange(1 << 20, dtype=np.uint32) << 12).view(np.float32)
    calibration.observe(every_key, ignore_below="-Infinity").ok()
    for _ in range(32):
        calibration.merge(*calibration.summaries()).ok()
    [summary] = calibration.summaries()
    assert summary["count"] > 2**51
    assert len(summary["bins"]) * 3 / 4 < 1 << 20
    calibration.merge(summary).ok()
    calibration.merge(summary).fails(400, "failed_precondition", '"x"', "2^53")


@pytest.mark.parametrize("shape", [(5, 7, 3), (40, 33, 17), (1, 3000, 4)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_channels_are_solved_as_quantize_does(daemon, calibration, shape, axis):
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    for batch in np.array_split(values, 2, axis=2 if axis == 0 else 0):
        calibration.observe(batch, axis=axis).ok()
    scheme = {"storage": "u8", "axis": axis}
    direct = daemon.call("POST /v1/quantize", {"tensors": [message("x", values)], "scheme": scheme})
    assert calibration.solved(scheme)[0]["params"] == direct.ok().json()["tensors"][0]["params"]


def test_channels_must_stay_the_same_and_a_refused_batch_leaves_nothing(calibration):
    calibration.send(message("x", [[1, 2], [3, 4]]), axis=-1).ok()
    calibration.send(message("x", [5, -65504]), axis=-1).ok()
    before = calibration.summaries()
    assert before[0]["channels"] == {"axis_from_end": -1, "min": [1, 2], "max": [5, 4]}
    wider = message("a", [1, 2, 3]), message("x", [1, 2, 3])
    calibration.send(*wider, axis=-1, batch_id="b").fails(400, "failed_precondition", '"x"', "3 channels")
    calibration.send(*wider).fails(400, "failed_precondition", "no axis")
    assert calibration.summaries() == before
    assert not calibration.send(message("x", [1, 2]), axis=-1, batch_id="b").ok().json()["duplicate"]


@pytest.mark.parametrize("profile", ["onnx", "torch", "tflite"])
@pytest.mark.parametrize("storage", ["i1", "u2", "i4", "u8", "i8", "i16", "u32", "f8E4M3FN", "f8E5M2"])
def test_every_storage_type_is_solved_within_minmax_and_stored_exactly(
    daemon, calibration, name, profile, storage
):
    values = np.random.default_rng(1).laplace(0.5, size=2000).astype(np.float32)
    calibration.observe(values).ok()
    request = {"tensors": [message("x", values)], "profile": profile, "measure": True}
    for symmetric in (False, storage != "i1"):
        scheme = {"storage": storage, "symmetric": symmetric}
        [direct] = daemon.call("POST /v1/quantize", request | {"scheme": scheme}).ok().json()["tensors"]
        [widest] = calibration.solved(scheme, profile=profile)
        assert widest["params"] == direct["params"]
        for method in METHODS:
            [solved] = calibration.solved(scheme | {"method": method}, profile=profile, model=name)
            assert widest["min"] <= solved["min"] <= 0 <= solved["max"] <= widest["max"]
            [used] = daemon.call("POST /v1/quantize", request | {"model": name}).ok().json()["tensors"]
            assert used["params"] == solved["params"]
            assert solved["clipped_fraction"] * len(values) == pytest.approx(used["clipped"], abs=2)
            if storage != "u32":  # where the rounding of f32 is all the noise
                assert solved["sqnr_db"] == pytest.approx(used["sqnr_db"], abs=0.5)


@pytest.mark.parametrize("sign", [1, -1])
def test_magnitude_clips_only_the_longer_tail(calibration, sign):
    values = sign * (1 - np.random.default_rng(0).exponential(size=100_000)).astype(np.float32)
    calibration.observe(values).ok()
    [solved] = calibration.solved({"method": "magnitude", "percentile": 99})
    longer, shorter = (solved["min"], solved["max"])[::sign]
    assert abs(longer) == pytest.approx(np.percentile(abs(values), 99), rel=0.01)
    assert abs(shorter) == (sign * values).max()


def test_entropy_leaves_out_an_outlier(calibration):
    calibration.observe(np.append(np.random.default_rng(0).normal(size=100_000), 40).astype(np.float32)).ok()
    assert 3 < calibration.solved({"method": "entropy", "symmetric": True})[0]["max"] < 8


def test_solving_into_a_model_keeps_all_else(daemon, calibration, name):
    model = Model(daemon, name)
    others = [{"name_regex": "norm", "skip": True}, {"name": "pool", "same_as": "b"}]
    model.put([affine("b", 1), *others, affine("pinned", 1)], profile="torch").ok()
    model.force(pin("pinned", 0.25, -3)).ok()
    calibration.send(*(message(tensor, [-1, 3]) for tensor in ("a", "b", "pinned"))).ok()
    calibration.solve(model=name, if_version=1).fails(409, "aborted")
    calibration.solve({"storage": "u8"}, model=name).fails(400, "failed_precondition", "pins")

    reply = calibration.solve({"symmetric": True}, model=name, if_version=2).ok().json()
    assert (reply["model"], reply["profile"]) == (f"{name}@3", "torch")
    entries = model.get().json()["entries"]
    assert [entry.get("name", "norm") for entry in entries] == ["b", "norm", "pool", "pinned", "a"]
    pool, pinned = model.params("pool", "pinned")
    assert (pool, pinned["scales"]) == (reply["tensors"][1]["params"], [0.25])
    assert calibration.solve({"symmetric": True}, model=name).ok().json()["model"] == f"{name}@3"


def test_what_has_no_finite_value_is_reported_and_cannot_be_solved(calibration):
    tensors = message("nan", ["NaN"] * 2), message("mask", [-65504] * 2), message("half", [1, "NaN"])
    reply = calibration.send(*tensors, axis=0).ok().json()["tensors"]
    assert [(t["count"], t["nonfinite"], t["ignored"], t.get("min")) for t in reply] == [
        (1, 1, 0, 1),
        (0, 0, 2, None),
        (0, 2, 0, None),
    ]
    calibration.solve().fails(
        400, "failed_precondition", '"nan": it has no finite value', '"mask"', "2 ignored"
    )
    assert calibration.solved(names=["half"])[0]["nonfinite"] == 1
    calibration.solve({"axis": 0}, names=["half"]).fails(
        400, "failed_precondition", "channel 1 has no finite"
    )


def test_tensors_of_one_name_add_up_and_integers_in_a_file_are_skipped(calibration):
    calibration.send(*(message("x", [value]) for value in range(1, 8))).ok()
    arrays = {"x": np.float32([8]), "ids": np.arange(3)}
    assert calibration.observe_all(arrays).ok().json()["skipped"] == ["ids"]
    assert calibration.summaries() == [expected_summary(np.arange(1, 9))]


@pytest.mark.parametrize(
    ("tensor", "fields", "text"),
    [
        (message("", [1]), {}, "name is missing"),
        (message("x" * 2049, [1]), {}, "2048"),
        (message("x", [1], "i8"), {}, "dtype is i8"),
        (message("x", [1]), {"axis": 1}, "axis"),
        (message("x", [1]), {"ignore_below": 2, "ignore_above": 1}, "ignore_below is 2"),
        (message("x", [1]), {"ignore_above": "NaN"}, "ignore_above is NaN"),
        (message("x", [1]), {"batch_id": "b" * 257}, "batch_id"),
    ],
)
def test_a_wrong_observation_creates_nothing(calibration, tensor, fields, text):
    calibration.send(tensor, **fields).fails(400, "invalid_argument", text)
    calibration.call("GET").fails(404, "not_found")


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"scheme": {"method": "kl"}}, "minmax, percentile, magnitude, entropy or mse"),
        ({"scheme": {"percentile": 99}}, "method is minmax"),
        ({"scheme": {"method": "percentile", "percentile": 101}}, "percentile is 101"),
        ({"scheme": {"method": "mse", "axis": 0}}, "with axis it must be minmax"),
        ({"scheme": {"block_size": 32}}, "block_size"),
        ({"names": ["x", "x"]}, "twice"),
        ({"model": "m@1"}, "bare name"),
        ({"if_version": 1}, "without model"),
    ],
)
def test_a_wrong_goal(calibration, fields, text):
    calibration.send(message("x", [1])).ok()
    calibration.solve(**fields).fails(400, "invalid_argument", text)


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"count": 3}, "add up to 2"),
        ({"count": -1}, "count is -1"),
        ({"max": 3}, "highest bin"),
        ({"min": None}, "needs both min and max"),
        ({"min": "NaN"}, "finite"),
        ({"max": 2.0000002, "low_bits": 0}, "low_bits is 0"),
        ({"keys": [262144, 260096]}, "must rise"),
        ({"keys": [-1, 260096]}, "keys[0] is -1"),
        ({"counts": [1]}, "1 counts for 2 keys"),
        ({"counts": [3, -1]}, "counts[1] is -1"),
        ({"counts": [2**63 - 1] * 2}, "2^53"),
        ({"bins": "AAE="}, "both given"),
        ({"keys": [], "counts": [], "bins": "gA=="}, "LEB128"),
        ({"channels": {"min": [1], "max": [2]}}, "give axis"),
        ({"channels": {"axis": 0, "min": [1], "max": []}}, "one of each"),
        ({"channels": {"axis": 0, "min": [1], "max": [1.5]}}, "from min to max"),
    ],
)
def test_merge_refuses_a_summary_that_disagrees_with_itself(calibration, change, text):
    calibration.merge(ONE_TWO, ONE_TWO | change).fails(400, "invalid_argument", "tensors[1]", text)
    calibration.call("GET").fails(404, "not_found")


def test_merge_takes_the_counts_of_whole_keys(calibration):
    values = np.append(np.random.default_rng(0).normal(size=5000), 0).astype(np.float32).clip(max=-0.0)
    bits = values[values != 0].view(np.uint32)
    keys, counts = np.unique(bits >> 12, return_counts=True)
    summary = {"name": "x", "count": len(values), "zeros": len(values) - len(bits), "max": -0.0}
    summary |= {"min": float(values.min()), "keys": keys.tolist(), "counts": counts.tolist()}
    calibration.merge(summary, batch_id="b").ok()
    assert calibration.observe(values, batch_id="b").ok().json()["duplicate"]
    assert calibration.summaries() == [expected_summary(values)]


@needs_torch
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_manuals_summariser_agrees_with_observe(calibration, dtype):
    import torch

    scope = {"torch": torch}
    exec(code_blocks("calibration.md")[0], scope)
    tensor = torch.from_numpy(awkward(np.random.default_rng(0), 5000)).to(getattr(torch, dtype))
    calibration.merge(scope["summarise"]("x", tensor)).ok()
    assert calibration.summaries() == [expected_summary(tensor.float().numpy())]


def test_a_summary_moves_in_binary(daemon, calibration, name):
    calibration.observe(awkward(np.random.default_rng(0), 600).reshape(-1, 3), axis=1).ok()
    body = daemon.call(f"GET {calibration.path}", headers={"Accept": "application/proto"}).ok().body
    copy = Calibration(daemon, f"{name}-copy")
    copy.call("POST", "/merge", body, "application/proto").ok()
    assert copy.summaries() == calibration.summaries()


def test_clients_that_share_a_commit_get_their_own_answers(daemon, calibration, name):
    """Each id is sent with two different values, twice each, among batches of another calibration."""
    other = Calibration(daemon, f"{name}-other")

    def send(turn):
        other.send(message("x", [1])).ok()
        return calibration.send(message("x", [1 + turn % 2]), batch_id=str(turn // 4))

    with ThreadPoolExecutor(16) as clients:
        replies = list(clients.map(send, range(120)))
    for first in range(0, 120, 4):
        outcomes = [reply.json().get("code", reply.json().get("duplicate")) for reply in replies[first:][:4]]
        assert sorted(map(str, outcomes)) == ["False", "True", "failed_precondition", "failed_precondition"]
    assert (calibration.summaries()[0]["count"], other.summaries()[0]["count"]) == (30, 120)


def test_batches_that_share_a_commit_may_have_any_tensors(daemon, calibration, name):
    random = np.random.default_rng(0)
    batches = [random.permutation(list("abcdeé"))[: random.integers(1, 7)].tolist() for _ in range(64)]

    def send(turn):
        calibration.send(*(message(tensor, [turn]) for tensor in batches[turn])).ok()

    with ThreadPoolExecutor(16) as clients:
        list(clients.map(send, range(64)))
    assert calibration.summaries() == [
        expected_summary(np.flatnonzero([tensor in batch for batch in batches]), tensor)
        for tensor in "abcdeé"
    ]
    listed = daemon.call("GET /v1/calibrations?page_size=1000").ok().json()["calibrations"]
    assert [(each["tensors"], each["batches"]) for each in listed if each["name"] == name] == [(6, 64)]


def test_more_batches_wait_than_one_commit_takes(calibration):
    arrays = {f"t{index:03}": np.float32([index]) for index in range(300)}
    with ThreadPoolExecutor(12) as clients:
        list(clients.map(lambda _: calibration.observe_all(arrays).ok(), range(12)))
    assert [summary["count"] for summary in calibration.summaries()] == [12] * 300


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_what_was_answered_survives_and_is_counted_once(tmp_path, store, how):
    def send(daemon, number):
        tensors = (message(name, [number, 0.5]) for name in "ab")
        return Calibration(daemon, "c").send(*tensors, batch_id=str(number))

    def send_until_gone(daemon):
        with contextlib.suppress(OSError, http.client.HTTPException):
            while send(daemon, number := next(numbers)).status == 200:
                answered.append(number)
                if len(answered) > 40:
                    enough.set()

    numbers, answered, enough = itertools.count(), [], threading.Event()
    first = Daemon(tmp_path, *store)
    with ThreadPoolExecutor(8) as clients:
        clients.map(send_until_gone, [first] * 8)
        enough.wait(60)
        getattr(first, how)()
    sent = next(numbers)
    with Daemon(tmp_path, *store) as daemon:
        duplicates = {number for number in range(sent) if send(daemon, number).ok().json()["duplicate"]}
        assert len(answered) > 40
        assert duplicates >= set(answered)
        values = np.append(np.arange(sent), [0.5] * sent)
        assert Calibration(daemon, "c").summaries() == [expected_summary(values, name) for name in "ab"]
        Calibration(daemon, "c").send(message("a", [0]), batch_id="0").fails(
            400, "failed_precondition", '"0"'
        )


@pytest.mark.parametrize("schema", [1, 2])
def test_a_store_of_each_schema_takes_batches(tmp_path, schema):
    shutil.copy(ROOT / f"tests/fixtures/schema-{schema}.db", tmp_path / "quantd.db")
    with Daemon(tmp_path) as daemon:
        calibration = Calibration(daemon, "résnet")
        reply = calibration.send(message("x", [[-1.5, 0, 0.1]]), axis=1, batch_id="first")
        assert reply.ok().json()["duplicate"] == (schema == 2)
        channels = {"axis": 1, "axis_from_end": -1, "min": [-1.5, 0, 0.1], "max": [-1.5, 0, 0.1]}
        assert calibration.summaries() == [
            expected_summary(np.array([-1.5, 0, 0.1])) | {"channels": channels}
        ]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.rows = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(key for key, _ in attrs)
        if ("role", "row") in attrs:
            self.rows.append([])

    def handle_data(self, data):
        if self.rows:
            self.rows[-1].append(data)


def test_the_report_is_worst_first_and_names_stay_text(daemon, name):
    hostile = "</bdi></title><script>alert(1)</script><img src=x onerror='a' \"&amp;"
    calibration = Calibration(daemon, name + hostile)
    normal = np.random.default_rng(0).normal(size=1000).astype(np.float32)
    arrays = {"fine": normal, hostile: np.append(normal, np.float32(300)), "zeros": normal * 0}
    calibration.observe_all(arrays | {"nan\u202e\u200b\n": normal * np.nan}).ok()
    page = Page(calibration.report(**{"scheme.method": "mse"}))
    assert [row[0] for row in page.rows[1:]] == ["nan\\u202e\\u200b\\u000a", hostile, "fine", "zeros"]
    assert not {"script", "img", "link", "a"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert page.tags.count("svg") == page.tags.count("rect") == 2
    assert "no finite value" in "".join(page.rows[1])
    costs = [
        calibration.solved({"storage": f"i{bits}", "method": "mse"}, names=["fine"]) for bits in (8, 4, 8, 16)
    ]
    assert [cell for cell in page.rows[3] if "dB" in cell] == [
        f"{cost[0]['sqnr_db']:.1f}\xa0dB" for cost in costs
    ]


def test_two_thousand_tensors_fit_a_small_budget(tmp_path, store):
    random = np.random.default_rng(0)
    arrays = {f"layer.{index}": random.normal(size=256).astype(np.float32) for index in range(2000)}
    with Daemon(tmp_path, *store, "--memory-budget", "24M") as daemon:
        calibration = Calibration(daemon, "c")
        calibration.observe_all(arrays).ok()
        assert [solved["name"] for solved in calibration.solved()] == sorted(arrays)
        assert calibration.report().count("<svg") == 2000
        assert SANITIZED or daemon.memory_mib("VmHWM") < 64


def test_names_sort_by_their_bytes_and_the_longest_fit(daemon):
    random = np.random.default_rng(0)  # so that they do not compress
    calibration = Calibration(daemon, random.bytes(128).hex())
    names = ["a", "B", "_c", "é", "a.b", "ab", "Z'; --", random.bytes(1024).hex()]
    calibration.send(*(message(name, [1]) for name in names), batch_id=random.bytes(128).hex()).ok()
    assert [summary["name"] for summary in calibration.summaries()] == sorted(names)


def test_a_damaged_summary_is_neither_added_to_nor_read(tmp_path):
    with Daemon(tmp_path) as daemon:
        calibration = Calibration(daemon, "run")
        calibration.merge(ONE_TWO).ok()
        with contextlib.closing(sqlite3.connect(tmp_path / "quantd.db", isolation_level=None)) as database:
            [(stored,)] = database.execute("SELECT summary FROM summaries")
            last_bin = leb128(2048) + leb128(1)
            assert stored.count(last_bin) == 1
            database.execute("UPDATE summaries SET summary = ?", [stored.replace(last_bin, b"\xff" * 3)])
        with ThreadPoolExecutor(8) as pool:  # so that batches share a commit
            replies = list(pool.map(calibration.merge, [ONE_TWO] * 16))
        for reply in [*replies, calibration.call("GET"), calibration.solve()]:
            reply.fails(500, "internal", 'tensor "x": its stored summary is damaged')


def test_the_list_comes_in_pages(tmp_path, store):
    with Daemon(tmp_path, *store) as daemon:
        for name in ("c", "a/é", "b", "b"):
            Calibration(daemon, name).send(message("x", [1]), message("y", [1])).ok()
        first = daemon.call("GET /v1/calibrations?page_size=2").ok().json()
        last = daemon.call(f"GET /v1/calibrations?page_token={first['next_page_token']}").ok().json()
    listed = [
        (item["name"], item["tensors"], item["batches"])
        for item in first["calibrations"] + last["calibrations"]
    ]
    assert (listed, last["next_page_token"]) == ([("a/é", 2, 1), ("b", 2, 2), ("c", 2, 1)], "")


def test_the_commands(daemon, calibration, name, tmp_path):
    def run(*arguments, **options):
        return quantd("calibrations", *arguments, daemon=daemon, **options).stdout

    calibration.send(message("a\x1b", [0, 63.75]), message("b", ["NaN"])).ok()
    assert [name, "2", "1"] in [row[:3] for row in rows(run("list"))]
    assert rows(run("show", name)) == [
        ["a\\u001b", "2", "0.0", "63.75", "1", "0", "0", "-"],
        ["b", "0", "-", "-", "0", "1", "0", "-"],
    ]
    assert json.loads(run("show", name, "--json"))["tensors"] == calibration.summaries()
    run("solve", name, status=CONFLICT)
    solved = run("solve", name, "a\x1b", "--storage", "u8", "--model", name)
    assert rows(solved) == [["a\\u001b", "0.0", "63.75", "0.25", "0", "inf", "0%", "0", "0"]]
    assert f"into {name}@1" in solved
    run("report", name, "--method", "entropy", "--output", tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text() == calibration.report(**{"scheme.method": "entropy"})
    run("delete", name)
    run("show", name, status=NOT_FOUND)


def test_a_share_is_not_taken_for_a_percentile(daemon, name):
    scheme = {"method": "percentile", "percentile": 0.999}
    daemon.call(f"POST /v1/calibrations/{name}/solve", {"scheme": scheme}).fails(
        400, "invalid_argument", "in percent"
    )
