"""quantize, dequantize, fake-quantize and type, on files."""

import json
import os
import signal
import subprocess
import time

import numpy as np
import pytest
from command_line import INVALID, NOT_FOUND, USAGE, quantd, rows
from harness import BINARY, SANITIZED
from safetensors.numpy import load_file, save_file

WEIGHT = np.random.default_rng(0).normal(size=(6, 64)).astype("f4")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("w.npy", WEIGHT)
    WEIGHT.tofile("w.bin")
    save_file({"w": WEIGHT, "ids": np.arange(3)}, "w.safetensors")
    tensor = {"name": "w", "dtype": "f32", "shape": WEIGHT.shape, "values": WEIGHT.ravel().tolist()}
    (tmp_path / "w.json").write_text(json.dumps({"tensors": [tensor]}))


def run(line, **options):
    return quantd(*line.split(), **options)


def folder(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def test_a_checkpoint_in_many_parts_matches_the_daemon(daemon, tmp_path):
    large = np.random.default_rng(1).normal(size=(2500, 1056)).astype("f4")
    save_file({"large": large, "half": WEIGHT.astype("f2"), "ids": np.arange(3)}, "in.safetensors")
    table = run(
        "quantize in.safetensors q.safetensors "
        "--storage i4 --block-size 32 --symmetric --packed --measure --profile torch"
    )
    query = (
        "scheme.storage=i4&scheme.block_size=32&scheme.symmetric=true&packed=true&measure=true&profile=torch"
    )
    expected = daemon.call(
        f"POST /v1/quantize?{query}", (tmp_path / "in.safetensors").read_bytes(), "application/x-safetensors"
    ).ok()
    assert (tmp_path / "q.safetensors").read_bytes() == expected.body

    run("dequantize q.safetensors back.safetensors --output-dtype f32")
    back = load_file("back.safetensors")
    noise = (back["large"] - large).astype("f8")
    shown = {row[0]: row[1:] for row in rows(table.stdout)}
    assert shown["large"][:3] == ["i4", "2500,1056", "i4"]
    assert float(shown["large"][4]) == pytest.approx(
        10 * np.log10((large.astype("f8") ** 2).sum() / (noise**2).sum()), abs=0.01
    )
    assert shown["ids"] == ["i64", "3", "-", "-", "-"]
    assert (back["half"].dtype, back["ids"].tolist()) == ("f4", [0, 1, 2])


@pytest.mark.parametrize("source", ["w.npy", "w.json", "w.bin --dtype f32 --shape 6,64"])
def test_given_parameters_in_every_format(source):
    exact = np.rint(WEIGHT * 64) - 3
    codes = exact.clip(-128, 127)
    [tensor] = json.loads(run(f"quantize {source} q.npy --scale 0.015625 --zero-point -3 --json").stdout)[
        "tensors"
    ]
    assert np.array_equal(np.load("q.npy"), codes)
    assert tensor["clipped"] == (exact != codes).sum() > 0
    quantd("dequantize", "q.npy", "back.bin", "--type", "!quant.uniform<i8:f32, 0.015625:-3>")
    assert np.array_equal(np.fromfile("back.bin", "f4").reshape(6, 64), (codes + 3) / 64)


def test_packed_codes_come_back_from_npy():
    run("quantize w.npy q.npy --storage i4 --scale 0.5 --packed")
    run("dequantize q.npy back.npy --dtype i4 --shape 6,64 --scale 0.5")
    assert np.load("q.npy").nbytes == WEIGHT.size // 2
    assert np.array_equal(np.load("back.npy"), np.rint(WEIGHT * 2).clip(-8, 7) / 2)


def test_fake_quantize_is_there_and_back():
    run("fake-quantize w.npy fake.npy --storage u3 --axis 0")
    run("quantize w.npy q.json --storage u3 --axis 0")
    run("dequantize q.json back.npy")
    assert np.array_equal(np.load("fake.npy"), np.load("back.npy"))
    assert [len(set(row)) <= 8 for row in np.load("fake.npy")] == [True] * 6


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("quantize w.npy old.npy --storage i8", USAGE, "cannot hold the scales"),
        ("quantize w.safetensors old.npy --scale 1", USAGE, "holds one tensor"),
        ("quantize w.npy ./w.npy --scale 1", USAGE, "is the input"),
        ("quantize w.npy link.npy --scale 1", USAGE, "is the input"),
        ("quantize w.npy out.pt --scale 1", USAGE, "must end in"),
        ("quantize w.npy old.npy", USAGE, "say how"),
        ("dequantize w.npy old.npy", USAGE, "carries no parameters"),
        ("quantize w.bin old.npy --scale 1 --dtype f32", USAGE, "--shape"),
        ("quantize w.json old.npy --scale 1 --dtype f32", USAGE, "--dtype does not apply"),
        ("quantize w.npy old.npy --scale 1 --symmetric", USAGE, "--scale does not go with --symmetric"),
        ("quantize w.npy old.npy --model m --storage i4", USAGE, "--storage does not go with --model"),
        ("quantize w.npy old.npy --zero-point 1", USAGE, "--zero-point needs --scale"),
        ("quantize w.npy old.npy --scale one", USAGE, "one"),
        ("quantize absent.npy old.npy --scale 1", NOT_FOUND, "absent.npy"),
        ("quantize w.bin old.npy --scale 1 --dtype f32 --shape 7,64", INVALID, "cut short"),
        ("quantize empty.json old.npy --model m", INVALID, "empty.json is empty"),
        ("quantize nan.npy old.npy --scale 1", INVALID, "NaN"),
        ("quantize w.npy none/out.npy --scale 1", 1, "cannot write none/out.npy"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(tmp_path, line, status, cause):
    np.save("nan.npy", np.array([1, np.nan], "f4"))
    np.save("old.npy", np.arange(3))
    (tmp_path / "empty.json").touch()
    os.symlink("w.npy", "link.npy")
    before = folder(tmp_path)
    assert cause in run(line, status=status).stderr
    assert folder(tmp_path) == before


def test_a_write_that_fails_leaves_nothing(tmp_path):
    before = folder(tmp_path)
    assert (
        "cannot write out.npy"
        in run("fake-quantize w.npy out.npy --scale 1", most_file_bytes=1000, status=1).stderr
    )
    assert folder(tmp_path) == before


def test_a_replaced_file_keeps_its_permissions_and_links(tmp_path):
    (tmp_path / "private.npy").touch(0o600)
    os.symlink("private.npy", "link.npy")
    run("quantize w.npy link.npy --scale 1")
    assert np.array_equal(np.load("private.npy"), np.rint(WEIGHT))
    assert (tmp_path / "private.npy").stat().st_mode & 0o777 == 0o600


def start_on_zeros(gibibytes, output):
    """Quantizes a sparse file."""
    with open("zeros.bin", "wb") as file:
        file.truncate(gibibytes << 30)
    flags = f"--dtype f64 --shape {gibibytes << 27} --scale 1 --storage i2 --packed"
    return subprocess.Popen(
        [BINARY, "quantize", "zeros.bin", output, *flags.split()],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(tmp_path, number):
    out = tmp_path / "out"
    out.mkdir()
    with start_on_zeros(64, "out/q.npy") as process:
        while process.poll() is None and not list(out.iterdir()):
            time.sleep(0.001)
        process.send_signal(number)
    assert process.returncode == -number
    assert not list(out.iterdir())


@pytest.mark.skipif(SANITIZED, reason="sanitizers take memory of their own")
def test_the_input_is_never_in_memory_whole():
    most = 0
    with start_on_zeros(1, "q.npy") as process, open(f"/proc/{process.pid}/statm") as memory:
        while process.poll() is None:
            memory.seek(0)
            most = max(most, int(memory.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
            time.sleep(0.005)
    assert np.load("q.npy").shape == (1 << 25,)
    assert 32 << 20 < most < 96 << 20


@pytest.mark.parametrize(
    "files_given", ["w.safetensors {}.safetensors", "w.json {}.json", "w.npy {}.npy --name w"]
)
def test_a_model_gives_what_its_parameters_give(daemon, name, tmp_path, files_given):
    model = f"{name}&+é"
    document = {"entries": [{"name": "w", "type": "!quant.uniform<i8:f32, 0.015625:-3>"}]}
    quantd("models", "put", model, "-", input=json.dumps(document), daemon=daemon)
    remote = run(f"quantize {files_given.format('remote')} --model {model} --measure", daemon=daemon).stdout
    local = run(f"quantize {files_given.format('local')} --scale 0.015625 --zero-point -3 --measure").stdout
    assert [row[:3] + row[4:] for row in rows(remote)] == [row[:3] + row[4:] for row in rows(local)]
    assert remote.endswith(f"by {model}@1.\n")
    for side, flags in [("remote", f"--model {model}"), ("local", "--scale 0.015625 --zero-point -3")]:
        path, *rest = files_given.format(side).split()[1:]
        flags = flags if path.endswith(".npy") else ""
        run(f"dequantize {path} {side}-back.safetensors {flags} {' '.join(rest)}", daemon=daemon)
    assert np.array_equal(load_file("remote-back.safetensors")["w"], load_file("local-back.safetensors")["w"])


def test_a_daemons_refusal_leaves_nothing(daemon, name, tmp_path):
    daemon.call(f"PUT /v1/models/{name}", {"entries": [{"name": "w", "scheme": {"storage": "i4"}}]}).ok()
    np.save("large.npy", np.zeros(1 << 22, "f4"))
    before = folder(tmp_path)
    assert (
        "does not exist: tensor"
        in run(f"quantize large.npy q.json --model {name}", daemon=daemon, status=NOT_FOUND).stderr
    )
    assert (
        "cannot hold"
        in run(f"quantize w.npy q.npy --model {name} --name w", daemon=daemon, status=USAGE).stderr
    )
    assert folder(tmp_path) == before


def test_type_needs_no_daemon():
    text, printed = (
        "!quant.uniform<i8:f32:0,{0.5,2.0:3}>",
        "!quant.uniform<i8:f32:0, {5.000000e-01,2.000000e+00:3}>\n",
    )
    assert quantd("type", text, "--shape", "2,4").stdout == printed
    assert quantd("type", "-", input=f"\ufeff{text}\r\n").stdout == printed
    assert json.loads(quantd("type", text, "--json").stdout)["params"]["zero_points"] == [0, 3]
    quantd("type", text, "--shape", "3,4", status=INVALID)
    assert "column 16" in quantd("type", "!quant.uniform<x8:f32, 1.0>", status=INVALID).stderr
