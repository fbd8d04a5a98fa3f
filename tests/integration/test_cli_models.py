"""quantd models ..., against the real daemon."""

import json
import os
import pty
import pwd
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from command_line import CONFLICT, DIFFERENT, INVALID, NOT_FOUND, PROBLEMS, USAGE, quantd, rows
from harness import Daemon
from safetensors.numpy import save_file


def typed(name, text):
    return {"name": name, "type": f"!quant.uniform<{text}>"}


DOCUMENT = {
    "entries": [
        typed("input", "i8:f32, 0.5:3"),
        typed("relu:0", "i8:f32, 0.25"),
        typed("wide", "i16:f32, 0.25"),
        typed("weight", "i8:f32:0, {1.0, 2.0, 4.0}"),
        {"name_regex": "^pool", "type": "!quant.uniform<i8:f32, 8.0>"},
        {"name": "head", "scheme": {"storage": "i4", "block_size": 32}},
        {"name": "norm", "skip": True},
    ]
}


@pytest.fixture
def models(daemon, name):
    """Runs `quantd models COMMAND NAME ...` on a model that has DOCUMENT as its first version."""
    daemon.call(f"PUT /v1/models/{name}", DOCUMENT).ok()
    return lambda command, *rest, **options: quantd("models", command, name, *rest, daemon=daemon, **options)


def parameters(models, *names):
    tensors = json.loads(models("resolve", *names, "--json").stdout)["tensors"]
    return [(*tensor["params"]["scales"], *tensor["params"]["zero_points"]) for tensor in tensors]


def version_count(models):
    return len(rows(models("versions").stdout))


@pytest.mark.parametrize(("extension", "form"), [("json", "json"), ("pbtxt", "text"), ("PB", "binary")])
def test_a_document_goes_out_and_in_unchanged(models, daemon, name, tmp_path, extension, form):
    path = tmp_path / f"document.{extension}"
    models("get", "--output", path)
    assert models("get", "--format", form, text=False).stdout == path.read_bytes()
    quantd("models", "put", f"{name}/é", path, daemon=daemon)
    assert quantd("models", "get", f"{name}/é", daemon=daemon).stdout == models("get").stdout
    again = models("put", "-", "--format", form, "--json", input=path.read_bytes(), text=False)
    assert json.loads(again.stdout)["version"] == 1


def test_put_records_the_author_and_honours_if_version(models):
    models("put", "-", input="{}")
    models("put", "-", "--author", "release job", "--profile", "torch", "--if-version", 2, input="{}")
    models("put", "-", "--if-version", 2, input=json.dumps(DOCUMENT), status=CONFLICT)
    authors = [row[3] for row in rows(models("versions").stdout)]
    assert authors[:2] == ["release job", pwd.getpwuid(os.getuid()).pw_name]


def test_put_says_where_a_document_is_wrong(models, tmp_path):
    (tmp_path / "bad.txtpb").write_text('entries {\n  name: "a"\n  scip: true\n}')
    assert "bad.txtpb: line 3, column 3" in models("put", tmp_path / "bad.txtpb", status=INVALID).stderr
    faults = models("put", "-", input='{"entries": [{"name": "a"}, {"name": "b"}]}', status=INVALID).stderr
    assert "entries[0]" in faults
    assert "entries[1]" in faults
    assert "is empty" in models("put", "-", "--format", "text", input="", status=INVALID).stderr
    assert "--format" in models("put", "document.yaml", status=USAGE).stderr
    models("put", tmp_path / "absent.json", status=NOT_FOUND)
    assert version_count(models) == 1


def test_lists_follow_all_pages(tmp_path):
    names = [f"m{index:04}" for index in range(1003)]
    with Daemon(tmp_path / "data") as daemon:
        for name in names:
            daemon.call(f"PUT /v1/models/{name}", {}).ok()
        assert [row[0] for row in rows(quantd("models", "list", daemon=daemon).stdout)] == names
        listed = json.loads(quantd("models", "list", "--json", daemon=daemon).stdout)
    assert [model["name"] for model in listed["models"]] == names


def test_resolve_shows_each_kind(models):
    assert rows(models("resolve", "input", "weight", "head", "norm", "gone", "--allow-missing").stdout) == [
        ["input", "name", "0", "!quant.uniform<i8:f32, 5.000000e-01:3>"],
        [
            "weight",
            "name",
            "3",
            "params storage=i8 storage_min=-128 storage_max=127 expressed=f32 "
            "scales=(3) zero_points=(3) axis=0",
        ],
        ["head", "name", "5", "scheme storage=i4 block_size=32"],
        ["norm", "name", "6", "skip"],
        ["gone", "missing", "-", "-"],
    ]
    assert (
        'Tensor does not exist: inpt. Did you mean "input"?'
        in models("resolve", "inpt", status=NOT_FOUND).stderr
    )


def test_names_cannot_drive_the_terminal(models):
    hostile = "a\x1b]0;title\x07\x9b2J\x7f\u202e\nforged"
    models("put", "-", input=json.dumps({"entries": [{"name": hostile, "skip": True}]}))
    table, document = models("resolve", hostile).stdout, models("resolve", hostile, "--json").stdout
    assert len(table.splitlines()) == 2
    assert json.loads(document)["tensors"][0]["name"] == hostile
    outer, inner = pty.openpty()
    models("get", stdout=inner)
    assert "binary" in models("get", "--format", "binary", stdout=inner, status=USAGE).stderr
    on_terminal = os.read(outer, 4096).decode()
    os.close(outer)
    os.close(inner)
    for text in [table, document, on_terminal, models("resolve", hostile + "s", status=NOT_FOUND).stderr]:
        assert "\\u009b" in text
        assert all(line.isprintable() for line in text.splitlines())


def test_force_diff_label_and_delete(models, name):
    assert f"{name}@2, with 2 pins" in models("force", "input", "0.125", "-7", "pool1", "2", "0").stdout
    assert parameters(models, "input", "pool1") == [(0.125, -7), (2, 0)]
    models("label", "prod", 1)
    assert [row[4] for row in rows(models("versions").stdout)] == ["-", "prod"]
    assert {row[0] for row in rows(models("diff", "@prod", status=DIFFERENT).stdout)} == {"input", "pool1"}
    models("unforce", "input", "pool1")
    assert "0 changes" in models("diff", "@prod").stdout
    models("put", "-", "--profile", "torch", input=json.dumps(DOCUMENT))
    assert "from onnx to torch" in models("diff", status=DIFFERENT).stdout
    models("unlabel", "prod")
    models("diff", "@prod", status=NOT_FOUND)
    models("delete", "--if-version", 1, status=CONFLICT)
    models("delete")
    models("get", status=NOT_FOUND)


@pytest.mark.parametrize(
    ("pins", "status"),
    [
        ("input 0.5", USAGE),
        ("input 0,5 0", USAGE),
        ("input 1 0.5", USAGE),
        ("input 1 300", INVALID),
        ("input 1 0 gone 1 0", NOT_FOUND),
    ],
)
def test_bad_pins_change_nothing(models, pins, status):
    models("force", *pins.split(), status=status)
    assert version_count(models) == 1


def test_check_takes_tensors_from_a_header(models, tmp_path):
    path = tmp_path / "model.safetensors"
    save_file({"weight": np.zeros((4, 2), "f4"), "extra": np.zeros(1, "f2"), "ids": np.arange(3)}, path)
    path.write_bytes(path.read_bytes()[:-40])
    found = {(row[0], row[2]) for row in rows(models("check", "--tensors", path, status=PROBLEMS).stdout)}
    assert {problem for problem in found if problem[0] != "dead_entry"} == {
        ("shape_mismatch", "weight"),
        ("unresolved_tensor", "extra"),
    }
    assert "0 problems" in models("check").stdout
    path.write_bytes(path.read_bytes()[:20])
    assert "cut short" in models("check", "--tensors", path, status=INVALID).stderr


def test_export_writes_what_the_daemon_gives_or_nothing(models, daemon, name, tmp_path):
    models("export", "--format", "tflite", "--output", tmp_path / "out", status=CONFLICT)
    assert not list(tmp_path.iterdir())
    models("put", "-", input='{"entries": [{"name": "a", "params": [{"min_max": {"min": -1, "max": 2}}]}]}')
    models("export", "--format", "tflite", "--output", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == daemon.call(
        f"GET /v1/models/{name}/export?format=tflite"
    ).ok().body


def test_an_exports_extension_picks_its_encoding(models, tmp_path):
    models("put", "-", input='{"entries": [{"name": "a", "params": [{"min_max": {"min": -1, "max": 2}}]}]}')
    for file, start in [("out.json", b'{"entries"'), ("out.pbtxt", b"entries {"), ("out.binpb", b"\n")]:
        models("export", "--format", "tflite", "--output", tmp_path / file)
        assert (tmp_path / file).read_bytes().startswith(start)


def step(switch, **options):
    files = {"input_path": "in.circle", "output_path": "out.circle"}
    return {"one-cmd": "one-quantize", "commands": files | {f"{switch}_quantparam": "True"} | options}


def force(name, scale="0.125", zero_point="-2", **options):
    return step("force", tensor_name=name, scale=scale, zero_point=zero_point, **options)


def copy(source, target):
    return step("copy", src_tensor_name=source, dst_tensor_name=target)


def workflow(*steps):
    named = {f"step{index}": one for index, one in enumerate(steps)}
    return {"workflows": ["main"], "main": {"steps": list(named), **named}}


IMPORT = {"one-cmd": "one-import-tflite", "commands": {"input_path": "m.tflite", "output_path": "in.circle"}}


def test_a_workflow_becomes_one_version_whose_copies_follow(models, tmp_path):
    models("force", "wide", 4, 0, "input", 4, 0)
    path = tmp_path / "workflow.json"
    path.write_text(json.dumps(workflow(force("input"), copy("input", "relu"), copy("relu", "pool2"))))
    models("force", path, "--if-version", 1, status=CONFLICT)
    models("force", path)
    assert version_count(models) == 3
    assert parameters(models, "input", "relu:0", "pool2", "pool1", "wide") == [(0.125, -2)] * 3 + [
        (8, 0),
        (4, 0),
    ]
    models("force", "--file", path)
    assert version_count(models) == 3
    models("force", "input", 16, 1)
    assert parameters(models, "pool2") == [(16, 1)]


def test_a_workflow_may_have_lists_and_steps_that_are_left_out(models):
    file = workflow(IMPORT, force(["input", "pool"], [0.25, "2"], [1, "-1"]), copy("input", "relu"))
    file["workflows"].append("other")
    models("force", "-", "--workflow", "main", "--step", "step1", input=json.dumps(file))
    assert parameters(models, "input", "pool", "relu") == [(0.25, 1), (2, -1), (0.25, 0)]


@pytest.mark.parametrize(
    ("file", "status", "cause"),
    [
        (workflow(IMPORT, force("input")), INVALID, 'step "step0": it runs one-import-tflite'),
        (workflow(force("input", granularity="channel")), INVALID, '"granularity"'),
        (workflow(force("input", copy_quantparam="True")), INVALID, '"copy_quantparam"'),
        (workflow(force("input", force_quantparam="False")), INVALID, "without force_quantparam"),
        (workflow(force(["input", "relu"])), INVALID, "tensor_name has 2 values, but scale has 1"),
        (workflow(step("force", tensor_name="input", scale="1")), INVALID, "needs zero_point"),
        (workflow(force("input", scale="big")), INVALID, "big"),
        (workflow(force("relu"), copy("input", "relu")), INVALID, '"relu" is set twice'),
        (workflow(copy("input", "relu"), force("input")), INVALID, "after it was copied"),
        (workflow(force("input"), copy("input", "gone")), NOT_FOUND, "Tensor does not exist: gone."),
        (workflow(force("input"), copy("input", "wide")), CONFLICT, 'it is i16 and "input" is i8'),
        (workflow(copy("input", "pool")), CONFLICT, "unforce it first"),
        (workflow(force("input", zero_point="999"), copy("input", "relu")), INVALID, "999"),
        ({"workflows": ["a", "b"]}, INVALID, "--workflow"),
        ({"workflows": ["a"], "a": {"cfg-reference": {"path": "a.cfg"}}}, INVALID, '"cfg-reference"'),
        ({"layers": [{"name": "input", "dtype": "int16", "granularity": "channel"}]}, INVALID, '"layers"'),
        ([], INVALID, '"workflows"'),
    ],
)
def test_what_a_workflow_cannot_have_is_refused_by_name(models, file, status, cause):
    models("force", "pool", 1, 0)
    assert cause in models("force", "-", input=json.dumps(file), status=status).stderr
    assert version_count(models) == 2


def test_of_workflows_that_race_each_is_kept_whole_or_refused(models):
    def attempt(index):
        file = json.dumps(workflow(force(f"pool.from{index}"), copy(f"pool.from{index}", f"pool.to{index}")))
        return models("force", "-", input=file, status=(0, CONFLICT)).returncode == 0

    with ThreadPoolExecutor(16) as pool:
        kept = list(pool.map(attempt, range(32)))
    assert version_count(models) == 1 + sum(kept) > 1
    for end in ["from", "to"]:
        found = parameters(models, *(f"pool.{end}{index}" for index in range(32)))
        assert found == [(0.125, -2) if is_kept else (8, 0) for is_kept in kept]


def test_a_copy_goes_only_to_a_listed_tensor(models):
    tensors = [{"name": name, "dtype": "f32", "shape": [3]} for name in ["input", "bare"]]
    models("put", "-", input=json.dumps(DOCUMENT | {"tensors": tensors}))
    models("force", "-", input=json.dumps(workflow(copy("input", "pool"))), status=NOT_FOUND)
    models("force", "-", input=json.dumps(workflow(copy("input", "bare"))))
    assert parameters(models, "bare") == [(0.5, 3)]
