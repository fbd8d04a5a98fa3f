"""Documents, resolving, pins, versions and labels, beyond what tests/cases/models.json replays."""

import random
import re
import subprocess
from datetime import datetime, timezone
from urllib.parse import quote

import numpy as np
import pytest
from harness import ROOT
from model_calls import U8, Model, affine, pin, tensor

INVALID = (400, "invalid_argument")
PRECONDITION = (400, "failed_precondition")
NOT_FOUND = (404, "not_found")


@pytest.fixture
def daemon(daemon_on_each_store):
    return daemon_on_each_store


@pytest.fixture
def model(daemon, name):
    return Model(daemon, name)


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        ({"skip": True}, "no name"),
        ({"name": "", "skip": True}, "no name"),
        ({"name_regex": "", "skip": True}, "no name"),
        ({"name": "x" * 4097, "skip": True}, "the most is 4096"),
        ({"name_regex": "a(b", "skip": True}, "offset 3"),
        ({"name": "w"}, "says nothing"),
        ({"name": "w", "skip": True, "same_as": "ok"}, "skip and same_as"),
        ({"name": "w", "type": "!quant.uniform<i8:f32, 0.5>", "meta": U8}, "meta is given with type"),
        ({"name": "w", "params": [{}]}, "params[0]: it is empty"),
        ({"name": "w", "params": [{"min_max": {"max": "Infinity"}}]}, "finite"),
        (affine("w", 1, meta={"range_min": 5, "range_max": 5}), "below range_max"),
        (affine("w", 1, meta={"num_bits": 8, "range_min": -1, "range_max": 200}), "wider than num_bits"),
        (affine("w", 1, meta={"num_bits": -8}), "1 to 32"),
        ({"name": "w", "scheme": {"storage": "i99"}}, "i99"),
        ({"name": "w", "bias_of": {"input": "ok"}}, "input and weight"),
        ({"name_regex": "copy", "same_as": "copy_1"}, "circular"),
    ],
)
def test_a_bad_entry_is_listed_with_its_index_and_cause(model, entry, text):
    model.put([affine("ok", 1), entry]).fails(*INVALID, "entries[1]", text)
    model.get().fails(*NOT_FOUND)


def test_the_other_fields_of_a_document_are_checked(model):
    entries = [affine("w", 1)]
    model.put(entries, profile="caffe").fails(*INVALID, "caffe")
    model.put(entries, default_meta={"num_bits": 40}).fails(*INVALID, "default_meta")
    tensors = [tensor("w", 2), tensor("w", 2), tensor("v", -1), tensor("u", 1, dtype="float")]
    model.put(entries, tensors=tensors).fails(*INVALID, "tensors[1]", "tensors[2]", "tensors[3]")
    model.put(entries, forced=[pin("w", 1), pin("w", 2), pin("v", 1)]).fails(
        *INVALID, "forced[1]", "forced[2]"
    )
    model.put([{"name_regex": f"r{i}", "skip": True} for i in range(10001)]).fails(
        413, "resource_exhausted", "10000"
    )


def test_default_meta_gives_the_axis_only_to_entries_without_meta(model):
    entries = [affine("bare", 1, 2), affine("own", 1, 2, meta={"quantize_axis": 1})]
    model.put(entries, default_meta={"num_bits": 4, "quantize_axis": 3}).ok()
    assert [(p["storage"], p["axis"]) for p in model.params("bare", "own")] == [("i4", 3), ("i4", 1)]


def test_type_is_empty_where_mlir_has_no_spelling(model):
    blocks = "!quant.uniform<i8:f32:{1:2, 0:1}, {{5.000000e-01}, {2.500000e-01}}>"
    model.put([affine("last", 1, 2, meta={"quantize_axis": -1}), {"name": "blocks", "type": blocks}]).ok()
    assert [t["type"] for t in model.tensors("last", "blocks")] == ["", blocks]


def test_resolve_answers_in_binary_over_rpc(daemon, model):
    def protoc(option, given):
        command = ["protoc", f"-I{ROOT / 'proto'}", option, "quantd/v1/models.proto"]
        return subprocess.run(command, input=given, capture_output=True, check=True).stdout

    model.put([affine("w", 0.5, zero_point=-3)]).ok()
    request = protoc("--encode=quantd.v1.ResolveRequest", f'model: "{model.name}" names: "w"'.encode())
    expected = f"""model: "{model.name}@1"
        tensors {{ name: "w" source: "name" entry: 0 type: "!quant.uniform<i8:f32, 5.000000e-01:-3>" params {{
            storage: "i8" storage_min: -128 storage_max: 127 expressed: "f32" scales: 0.5
            zero_points: -3 }} }}"""
    reply = daemon.call("POST /quantd.v1.Quantd/Resolve", request, "application/proto").ok()
    assert reply.body == protoc("--encode=quantd.v1.ResolveResponse", expected.encode())


def reference_entry(entries, name):
    op, _, port = name.partition(":")
    exact = {entry.get("name"): index for index, entry in enumerate(entries)}
    for candidate in (name, op if port else f"{op}:0"):
        if candidate in exact:
            return exact[candidate]
    patterns = ((i, e["name_regex"]) for i, e in enumerate(entries) if "name_regex" in e)
    return next((i for i, pattern in patterns if re.search(pattern, name) or re.search(pattern, op)), None)


@pytest.mark.parametrize("seed", range(5))
def test_random_documents_resolve_as_the_rules_say(model, seed):
    rng = random.Random(seed)
    words = ["enc", "dec", "mlp", "attn", "w", "bias", "1", "12", "é"]

    def path():
        return "/".join(rng.choices(words, k=rng.randint(1, 4))) + rng.choice(["", "", ":0", ":1", ":12"])

    def pattern():
        parts = rng.choices([*words, r"\d+", "(enc|dec)", "b?ias", ".*"], k=3)
        return rng.choice(["", "^"]) + "/".join(parts) + rng.choice(["", "$", ":1$", "|^w/mlp$"])

    entries = [{"name": name, "skip": True} for name in sorted({path() for _ in range(150)})]
    entries += [{"name_regex": pattern(), "skip": True} for _ in range(150)]
    rng.shuffle(entries)
    model.put(entries).ok()
    names = [path() for _ in range(500)]
    expected = [(name, reference_entry(entries, name)) for name in names]
    reply = model.resolve(*names, allow_missing=True).ok().json()
    assert [(t["name"], t["entry"]) for t in reply["tensors"]] == [e for e in expected if e[1] is not None]
    assert reply["missing"] == [name for name, entry in expected if entry is None]


@pytest.mark.parametrize("option", ["", "(*NO_JIT)"])
def test_a_match_that_runs_out_of_steps_is_an_error_not_a_miss(model, option):
    model.put([{"name_regex": f"{option}^(a|aa)+$", "skip": True}, {"name_regex": ".", "skip": True}]).ok()
    model.resolve("a" * 80 + "b", allow_missing=True).fails(*PRECONDITION, "entries[0]", "match limit")
    assert model.tensors("aab")[0]["entry"] == 1


@pytest.mark.parametrize("option", ["", "(*NO_JIT)"])
def test_a_regex_means_the_same_as_machine_code_and_interpreted(model, option):
    model.put(
        [{"name_regex": option + regex, "skip": True} for regex in ("(*NOTEMPTY)z*", r"^(\w|\.)+$")]
    ).ok()
    assert [resolved["entry"] for resolved in model.tensors("z", "a", "a." * 2000)] == [0, 1, 1]


def test_every_missing_name_is_listed_with_the_nearest(model):
    model.put([affine(name, 1) for name in ("model.fc10.weight", "model.fc1.weight", "split:1")]).ok()
    others = [f"unknown/{index}" for index in range(3000)]
    reply = model.resolve("fc1.weight", "Model.FC1.wieght", "split", *others)
    reply.fails(*NOT_FOUND)
    assert reply.json()["message"].splitlines()[1:] == [
        'Tensor does not exist: fc1.weight. Did you mean "model.fc1.weight"?',
        'Tensor does not exist: Model.FC1.wieght. Did you mean "model.fc1.weight"?',
        'Tensor does not exist: split. Did you mean "split:1"?',
        *(f"Tensor does not exist: {name}." for name in others),
    ]


def test_a_reply_with_too_many_scales_is_refused(model):
    model.put(
        [{"name_regex": ".", "type": "!quant.uniform<i8:f32:0, {" + ",".join(["0.5"] * 10000) + "}>"}]
    ).ok()
    model.resolve(*["w"] * 4000).fails(413, "resource_exhausted", "40000000 scales")


def test_a_long_chain_of_copies_follows_a_pin(model):
    length = 50000
    model.put(
        [*({"name": f"t{i}", "same_as": f"t{i + 1}"} for i in range(length)), affine(f"t{length}", 2)]
    ).ok()
    model.force(pin("t100", 0.5)).ok()
    assert [p["scales"] for p in model.params("t0", "t101")] == [[0.5], [2]]


def test_a_copy_takes_a_regex_or_a_skip_but_not_a_scheme(model):
    copy = {"name": "copy", "same_as": "fc/w"}
    model.put([copy, {"name_regex": "^fc/", "skip": True}]).ok()
    assert model.tensors("copy")[0]["skip"]
    scheme = {"name_regex": "^fc/", "scheme": {"storage": "u8"}}
    model.put([copy, scheme]).fails(*INVALID, "has a scheme")
    model.put([copy, scheme], forced=[pin("fc/w", 0.5, 200)]).ok()
    assert model.params("copy")[0]["zero_points"] == [200]
    model.unforce("fc/w").fails(*PRECONDITION, "copy")


BIAS = {"name": "b", "bias_of": {"input": "x", "weight": "w"}}


def test_a_bias_scale_is_the_f32_product(model):
    weight = {"name": "w", "type": "!quant.uniform<i8:f32:3, {0.1, 0.007}>"}
    model.put([BIAS, affine("x", 0.3), weight]).ok()
    [params] = model.params("b")
    assert params["scales"] == (np.float32(0.3) * np.float32([0.1, 0.007])).tolist()
    assert params["axis"] == 0


@pytest.mark.parametrize(
    ("x", "w", "text"),
    [
        (affine("x", 1e-20), affine("w", 1, 1e-20), "underflows"),
        (affine("x", 1e20), affine("w", 1e20), "overflows"),
        (affine("x", 1, 2), affine("w", 1), "per-tensor"),
        (affine("x", 1), {"name": "w", "skip": True}, "skipped"),
        (affine("x", 1), {"name": "w", "type": "!quant.uniform<i8:f32:{0:1, 1:2}, {{0.5}}>"}, "blocks"),
    ],
)
def test_a_bias_without_a_sound_scale_is_refused(model, x, w, text):
    model.put([BIAS, x, w]).fails(*INVALID, "entries[0]", text)


def test_a_pin_that_would_spoil_a_bias_is_refused(model):
    model.put([BIAS, affine("x", 1), affine("w", 1e-20)]).ok()
    model.force(pin("x", 1e-20)).fails(*INVALID, "underflows")


def test_a_pin_keeps_the_bounds_of_a_scheme_and_the_expressed_type(model):
    entries = [{"name": "s", "scheme": {"symmetric": True, "axis": 0}}]
    model.put([*entries, {"name": "t", "type": "!quant.uniform<u4:f16, 0.5>"}]).ok()
    model.force(pin("s", 0.5), pin("t", 2, 15)).ok()
    assert [(t["type"], "scheme" in t) for t in model.tensors("s", "t")] == [
        ("!quant.uniform<i8<-127:127>:f32, 5.000000e-01>", False),
        ("!quant.uniform<u4:f16, 2.000000e+00:15>", False),
    ]


def test_a_listed_tensor_without_an_entry_is_pinned_in_the_default_storage(model):
    model.put([], tensors=[tensor("x", 4)], default_meta=U8).ok()
    assert model.force(pin("x", 0.5, 255)).ok().json()["forced"] == [pin("x", 0.5, 255)]
    [resolved] = model.tensors("x")
    assert (resolved["params"]["storage"], "entry" in resolved) == ("u8", False)


def test_pins_that_cannot_hold_are_refused(model):
    model.put([affine("op", 1, meta=U8), affine("op:1", 1), {"name": "kept", "skip": True}]).ok()
    model.force(pin("kept", 1)).fails(*INVALID, "skips")
    model.force(pin("op", "NaN")).fails(*INVALID, "finite")
    model.force(pin("op", 1, 200)).fails(*INVALID, "op:1", "200")
    model.force(pin("op", 1, 2**40)).fails(*INVALID, "1099511627776")
    assert model.get().headers["ETag"] == '"1"'


def test_a_document_that_a_pin_no_longer_fits_is_refused(model):
    model.put([affine("w", 1, meta=U8)]).ok()
    model.force(pin("w", 1, 200)).ok()
    model.put([affine("w", 1)]).fails(*PRECONDITION, '"w"', "200")
    model.put([{"name": "w", "skip": True}]).fails(*PRECONDITION, "skips")
    model.put([affine("v", 1)], forced=[pin("w", 1, 200)]).fails(*PRECONDITION, "no such tensor")
    model.put([affine("v", 0)]).fails(*INVALID, "entries[0]")
    assert model.put([affine("v", 1)], forced=[pin("v", 2)]).ok().json()["forced"] == [pin("v", 2)]


def test_unforce_removes_only_the_named_tensors_pin(model):
    model.put([affine("a", 1), affine("b", 1), affine("c", 1)]).ok()
    model.force(pin("a", 2), pin("b:0", 2)).ok()
    model.unforce("a", "ghost").fails(*NOT_FOUND, "Tensor does not exist: ghost.")
    model.unforce("a", "a").fails(*INVALID, "twice")
    model.unforce("a:1").fails(*PRECONDITION, 'pin on "a"')
    assert model.unforce("c").ok().json()["version"] == 2
    assert model.unforce("b").ok().json()["forced"] == [pin("a", 2)]


def test_writes_take_a_bare_name_and_reads_a_sound_reference(daemon, model):
    model.put([]).ok()
    exact = Model(daemon, f"{model.name}@1")
    for reply in (exact.put([]), exact.force(), exact.unforce(), exact.call("DELETE"), exact.label("a", 1)):
        reply.fails(*INVALID, "bare name")
    for suffix in ("@", "@-1", "@1x", "@a@b"):
        Model(daemon, model.name + suffix).get().fails(*INVALID, suffix)
    for suffix in ("@0", "@" + "9" * 30):
        Model(daemon, model.name + suffix).get().fails(*NOT_FOUND, "the latest is 1")
    Model(daemon, "n" * 257).put([]).fails(*INVALID, "256")
    Model(daemon, f"{model.name}-other").force().fails(*NOT_FOUND, "does not exist")


def test_an_etag_guards_reads_and_writes(model):
    model.put([affine("w", 1)]).ok()
    tag = model.get().headers["ETag"]
    assert model.call("GET", headers={"If-None-Match": tag}).status == 304
    model.call("PUT", body={}, headers={"If-Match": tag}).ok()
    model.call("GET", headers={"If-None-Match": tag}).ok()
    model.call("PUT", body={}, headers={"If-Match": tag}).fails(409, "aborted", "is 2")
    model.call("DELETE", headers={"If-Match": tag}).fails(409, "aborted")
    model.call("DELETE", "?if_version=2").ok()


def pages(daemon, path, field):
    token = ""
    while True:
        page = daemon.call(f"GET {path}?page_size=2&page_token={token}").ok().json()
        yield page[field]
        token = page["next_page_token"]
        if not token:
            return


def test_versions_are_listed_newest_first_with_time_author_and_labels(daemon, model):
    for scale in (1, 2, 3):
        model.call("PUT", f"?author={quote('Zoë')}", {"entries": [affine("w", scale)]}).ok()
    model.force(pin("w", 8), author="ci").ok()
    for label, version in [("prod", 1), ("prod", 2), ("canary", 2), ("éval", 4), ("gone", 3)]:
        assert model.label(label, version).ok().json()["model"] == f"{model.name}@{version}"
    model.call("DELETE", "/labels/gone").ok()
    model.call("DELETE", "/labels/gone").fails(*NOT_FOUND, "gone")
    model.label("2024", 1).fails(*INVALID, "letter")

    listed = list(pages(daemon, f"{model.path}/versions", "versions"))
    assert [[(v["version"], v["author"], v["labels"]) for v in page] for page in listed] == [
        [(4, "ci", ["éval"]), (3, "Zoë", [])],
        [(2, "Zoë", ["canary", "prod"]), (1, "Zoë", [])],
    ]
    written = datetime.strptime(listed[0][0]["time"], "%Y-%m-%dT%H:%M:%S.%f%z")
    assert abs((datetime.now(timezone.utc) - written).total_seconds()) < 600


def test_a_delete_takes_the_labels_with_it(daemon, model):
    model.put([]).ok()
    model.label("prod", 1).ok()
    model.call("DELETE").ok()
    model.call("GET", "/versions").fails(*NOT_FOUND)
    assert model.call("PUT", "?if_version=0", {}).ok().json()["version"] == 2
    Model(daemon, f"{model.name}@prod").get().fails(*NOT_FOUND, "no label")


def test_models_are_listed_by_name_across_pages(daemon, name):
    names = [f"{name}{suffix}" for suffix in (" &'?;--", "%41", "/b", "é", "é" * 100)]
    for each in reversed([*names, f"{name}-deleted"]):
        Model(daemon, each).put([]).ok()
    Model(daemon, f"{name}-deleted").call("DELETE").ok()
    Model(daemon, names[0]).put([affine("w", 1)]).ok()
    listed = [m["model"] for page in pages(daemon, "/v1/models", "models") for m in page]
    assert [m for m in listed if m.startswith(name)] == [f"{names[0]}@2", *(f"{n}@1" for n in names[1:])]
    daemon.call("GET /v1/models?page_token=xyz").fails(*INVALID, "page_token")
    daemon.call("GET /v1/models?page_size=-1").fails(*INVALID, "page_size")


def changes(reply):
    return {c.get("name") or c["name_regex"]: (c["kind"], *c["fields"]) for c in reply.ok().json()["changes"]}


def test_a_diff_follows_pins_references_and_regexes(model):
    first, second = ({"name_regex": pattern, "skip": True} for pattern in ("^a", "^b"))
    same = [BIAS, affine("x", 1), affine("w", 1)]
    model.put(
        [*same, affine("old", 1), affine("q", 1), first, second, {"name_regex": "^fc", "scheme": {}}],
        tensors=[tensor("x", 1), tensor("fc1", 2)],
    ).ok()
    model.label("prod", 1).ok()
    model.put(
        [
            *same,
            affine("q", 1, 2, meta=U8),
            second,
            first,
            {"name_regex": "^fc", "scheme": {"axis": 0}},
            affine("new", 1),
        ],
        tensors=[tensor("x", 1), tensor("fc1", 3)],
    ).ok()
    model.force(pin("x", 0.5)).ok()

    last = model.call("GET", "/diff")
    assert changes(last) == {"x": ("changed", "scales", "forced"), "b": ("changed", "scales")}
    bias = last.json()["changes"][1]
    assert (bias["before"]["params"]["scales"], bias["after"]["params"]["scales"]) == ([1], [0.5])
    for against in ("1", "@1", "@prod", f"{model.name}@1"):
        assert changes(model.call("GET", f"/diff?against={against}")) == changes(last) | {
            "old": ("removed",),
            "new": ("added",),
            "q": ("changed", "storage", "layout", "scales", "zero_points"),
            "fc1": ("changed", "scheme", "shape"),
            "^fc": ("changed", "scheme"),
            "^a": ("changed", "order"),
        }
    assert changes(model.call("GET", "/diff?against=@3")) == {}
    model.call("GET", "/diff?against=@9").fails(*NOT_FOUND, "against")
