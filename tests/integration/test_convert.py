"""What `quantd convert` chooses and computes. The Quantize operation is the reference for every code."""

import json
import os
import random

import numpy as np
import pytest
import safetensors.numpy
from checkpoints import (
    BF16,
    INDEX,
    convert,
    decompress,
    fake_quantize,
    follow_guide,
    group_of,
    left_alone,
    llama,
    load,
    normal,
    quantization_config,
    save,
)
from command_line import INVALID, NOT_FOUND, USAGE, quantd, rows
from harness import BINARY, SANITIZED
from wire import header_of, safetensors_file

INT4 = {"storage": "i4", "block_size": 32, "symmetric": True}
INT8 = {"storage": "i8", "axis": 0, "symmetric": True}


@pytest.fixture
def model(tmp_path):
    return save(tmp_path / "in", *llama())


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        assert found[name].tobytes() == array.tobytes(), name


def test_the_guide(tmp_path):
    tensors, config = llama(hidden=192)
    save(tmp_path / "SmolLM2", tensors, config)
    outputs = follow_guide(tmp_path)
    assert rows(outputs[0])[0][:2] == ["i4 symmetric, groups of 64", "14"]
    weights = decompress(tmp_path / "SmolLM2-int4")
    assert len(weights) == 14
    for name, weight in weights.items():
        original = tensors[name].astype("f4")
        assert np.linalg.norm(weight - original) < 0.11 * np.linalg.norm(original)
    assert len(quantization_config(tmp_path / "SmolLM2-mixed")["config_groups"]) == 2


@pytest.mark.parametrize(
    ("flags", "extra", "form", "strategy"),
    [
        ("--storage i4 --block-size 32 --symmetric", "", "pack", "group"),
        ("--storage i4 --block-size 128 --method mse", "", "pack", "group"),
        ("--storage u4 --block-size 32 --symmetric --profile torch", "", "pack", "group"),
        ("--storage u8 --axis 0 --symmetric", "", "pack", "channel"),
        ("--storage i8 --axis 0", "", "pack", "channel"),
        ("--storage i8 --block-shape 0,0 --symmetric", "", "pack", "tensor"),
        ("--storage i8 --axis 0 --symmetric", "--activations dynamic", "int", "channel"),
        ("--storage f8E4M3FN --axis 0", "--activations dynamic", "float", "channel"),
        ("--storage f8E4M3FN --block-shape 64,128", "", "float", "block"),
    ],
)
def test_compressed_tensors_hold_what_quantize_computes(tmp_path, out, flags, extra, form, strategy):
    tensors, config = llama(inner=2560)
    tensors["model.layers.0.mlp.up_proj.weight"][3] = 0
    report = convert(save(tmp_path / "in", tensors, config), out, f"{flags} {extra}")
    layers = {name: tensor for name, tensor in tensors.items() if "_proj" in name}
    found, expected = decompress(out), fake_quantize(tmp_path, layers, f"{flags} --scale-dtype bf16")
    assert found.keys() == expected.keys()
    for row in filter(lambda row: row["name"] in layers, report["tensors"]):
        name = row["name"]
        assert np.array_equal(found[name], expected[name])
        real, fake = tensors[name].astype("f8"), found[name].astype(BF16).astype("f8")
        assert row["sqnr_db"] == pytest.approx(
            10 * np.log10((real**2).sum() / ((real - fake) ** 2).sum()), 1e-4
        )
    (group,) = quantization_config(out)["config_groups"].values()
    assert (group["format"], group["weights"]["strategy"]) == (f"{form}-quantized", strategy)
    assert bool(group["input_activations"]) == bool(extra)
    stored = load(out)
    assert_same(
        {name: stored[name] for name in left_alone(report)}, {n: tensors[n] for n in tensors - layers.keys()}
    )
    assert report["output_bytes"] == sum(tensor.nbytes for tensor in stored.values())


def test_words_are_filled_from_the_low_bits(tmp_path, out):
    model = save(tmp_path / "in", {"a.weight": np.array([[-8, -1, 0, 7]], "f4")})
    convert(model, out, rules=[{"name": "a.weight", "type": "!quant.uniform<i4:f32:0, {1.0}>"}])
    assert load(out)["a.weight_packed"].tolist() == [[0xF870]]


@pytest.mark.parametrize("storage", ["i4", "u4", "i8"])
def test_rows_and_zero_points_that_do_not_fill_their_words(tmp_path, out, storage):
    shapes = [(1, 1), (3, 5), (9, 12), (2001, 131), (13, 20000)]
    tensors = {f"layers.{index}.weight": normal(*shape, dtype="f2") for index, shape in enumerate(shapes)}
    convert(save(tmp_path / "in", tensors), out, f"--storage {storage} --axis 0")
    expected = fake_quantize(tmp_path, tensors, f"--storage {storage} --axis 0 --scale-dtype f16")
    assert_same(decompress(out), expected)


@pytest.mark.parametrize("seed", range(12))
def test_a_file_gets_the_tensors_and_metadata_of_quantize(tmp_path, seed):
    rng = random.Random(seed)
    dtype, scale_dtype = rng.choice([(BF16, "bf16"), ("f2", "f16"), ("f4", "f32"), ("f8", "f64")])
    layout = rng.choice(["--axis 0", "--axis 1", "--block-size 32", "--block-size 1", "--block-shape 5,7"])
    flags = f"--storage {rng.choice(['i2', 'u4', 'i4', 'i5', 'u16', 'f8E5M2'])} {layout}"
    tensors = {name: normal(rng.randint(1, 1500), rng.randint(1, 900), dtype=dtype) for name in "ab"}
    source, ours, theirs = (tmp_path / f"{name}.safetensors" for name in ("in", "ours", "theirs"))
    safetensors.numpy.save_file(tensors | {"steps": np.arange(3)}, source, {"by": 'a "name"'})
    convert(source, ours, flags)
    quantd("quantize", source, theirs, *flags.split(), "--packed", "--scale-dtype", scale_dtype)
    assert header_of(ours.read_bytes()) == header_of(theirs.read_bytes())
    data = [(file := path.read_bytes())[8 + int.from_bytes(file[:8], "little") :] for path in (ours, theirs)]
    assert data[0] == data[1]


@pytest.mark.parametrize("flags", ["--block-shape 0,0", "--axis 1", "--block-size 1"])
def test_memory_does_not_grow_with_a_tensor(tmp_path, flags):
    """288 MiB that share one scale, or one for each column; and as many bytes of scales."""
    source, target, shape = tmp_path / "in.safetensors", tmp_path / "out.safetensors", (9216, 4096)
    block = normal(512, 4096, dtype="f8")
    entry = {"dtype": "F64", "shape": shape, "data_offsets": [0, 8 * shape[0] * shape[1]]}
    with source.open("wb") as file:
        start = file.write(safetensors_file({"w": entry}))
        file.write(block[:256].tobytes())
        file.seek(start + entry["data_offsets"][1] - block.nbytes // 2)
        file.write(block[256:].tobytes())
    # Under a shell of its own, since a child's peak starts at its parent's size.
    watch = f"while grep VmHWM /proc/$!/status; do sleep 0.05; done >{tmp_path}/peak"
    peak = f'"$0" convert "$@" >/dev/null & {watch}; wait $!'
    arguments = [BINARY, source, target, "--storage", "i8", *flags.split()]
    assert os.spawnv(os.P_WAIT, "/bin/sh", ["sh", "-c", peak, *arguments]) == 0
    assert SANITIZED or int((tmp_path / "peak").read_text().split()[-2]) < 128 << 10
    expected = fake_quantize(tmp_path, {"w": block}, f"--storage i8 {flags}") and load(
        tmp_path / "codes.safetensors"
    )
    with safetensors.safe_open(target, "np") as found:
        for name, array in expected.items():
            if array.shape == block.shape:
                ends = found.get_slice(name)[:256], found.get_slice(name)[shape[0] - 256 :]
                assert np.array_equal(np.concatenate(ends), array)
            else:
                assert np.array_equal(found.get_tensor(name), array)
    if flags == "--axis 1":
        assert "use smaller blocks" in convert(source, target, f"{flags} --method mse", status=INVALID)
    target.unlink()


def test_the_defaults_leave_alone_what_runtimes_need_in_float(tmp_path, out):
    reasons = {
        "an embedding": ["wte", "shared", "a.embed_tokens.0", "b.0.relative_attention_bias", "a.table"],
        "the output head": ["lm_head", "embed_out", "output", "cls.predictions.transform.dense", "score"],
        "a router": ["a.0.mlp.gate", "a.0.mlp.shared_expert_gate", "a.0.router.layer"],
        "a norm": ["a.0.q_norm"],
        "a vision or audio tower": ["model.vision_tower.0.fc1"],
    }
    layers = ["a.0.mlp.gate_proj", "a.0.experts.1.w2", "a.0.output.dense", "a.0.output", "a.0.c_attn", "fc"]
    tensors = {f"{name}.weight": normal(8, 32) for names in [layers, *reasons.values()] for name in names}
    tensors |= {
        "a.table.weight": normal(50, 32),
        "a.0.A_log": normal(8, 32),
        "a.0.conv.weight": normal(8, 4, 3),
    }
    tensors |= {"a.0.none.weight": normal(0, 32), "a.ids": np.ones((1, 8), "i8")}
    config = {"text_config": {"model_type": "x", "vocab_size": 50}}
    report = convert(save(tmp_path / "in", tensors, config), out)
    assert left_alone(report) == {
        f"{name}.weight": why for why, names in reasons.items() for name in names
    } | {
        "a.0.A_log": "not a layer's weight",
        "a.0.conv.weight": "more than two dimensions",
        "a.0.none.weight": "empty",
        "a.ids": "not of a real dtype",
    }
    config = quantization_config(out)
    assert all(group_of(config, name)["weights"]["num_bits"] == 8 for name in layers)
    as_loaded = ["model.lm_head", "proj_out", "bert.pooler.dense", "model.layers.0.block_sparse_moe.gate"]
    assert not any(group_of(config, name) for names in [as_loaded, *reasons.values()] for name in names)


def test_groups_are_halved_to_fit_the_rows(tmp_path, out):
    model = save(tmp_path / "in", *llama(hidden=192))
    result = quantd("convert", model, out, "--storage", "i4", "--block-size", "128")
    assert "using groups of 64" in result.stderr
    assert group_of(quantization_config(out), "model.layers.0.mlp.up_proj")["weights"]["group_size"] == 64
    assert len(decompress(out)) == 14


def test_a_small_weight_that_does_not_fit_is_left_alone(tmp_path, out):
    tensors = {"0.big.weight": normal(1024, 1024), "0.small.weight": normal(4, 96)}
    report = convert(save(tmp_path / "in", tensors), out, "--storage i4")
    assert "blocks of 128 must divide" in left_alone(report)["0.small.weight"]
    assert group_of(quantization_config(out), "model.0.small") is None


def test_a_fused_set_is_left_alone_whole(model, out):
    report = convert(model, out, "--storage f8E4M3FN --block-shape 128,128")
    assert "fuses" in left_alone(report)["model.layers.1.self_attn.q_proj.weight"]
    assert {name.split(".")[-2] for name in decompress(out)} == {
        "o_proj",
        "gate_proj",
        "up_proj",
        "down_proj",
    }


def test_conv1d_is_refused_in_compressed_tensors_only(tmp_path, out):
    model = save(tmp_path / "in", {"h.0.attn.c_attn.weight": normal(32, 96)}, {"model_type": "gpt2"})
    assert "a Conv1D" in convert(model, out, status=INVALID)
    assert not left_alone(convert(model, out, "--format safetensors"))
    assert (out / "config.json").read_text() == (model / "config.json").read_text()


def test_an_encoder_decoder_gets_one_scheme_only(out, tmp_path):
    tensors, config = llama()
    model = save(tmp_path / "t5", tensors, config | {"is_encoder_decoder": True})
    rules = [{"name_regex": "mlp", "scheme": INT4}, {"name_regex": "self_attn", "scheme": {"axis": 0}}]
    assert "2 schemes" in convert(model, out, rules=rules, status=INVALID)
    assert not out.exists()


def test_rules_mix_forms(model, out, tmp_path):
    rules = [
        {"name_regex": r"layers\.0\.mlp", "skip": True},
        {"name_regex": "mlp", "scheme": INT4},
        {"name_regex": "[qkv]_proj", "scheme": {"storage": "f8E4M3FN"}},
        {"name": "model.layers.1.self_attn.o_proj.weight", "type": "!quant.uniform<u8:f32, 0.001:128>"},
    ]
    report = convert(model, out, rules=rules)
    assert left_alone(report)["model.layers.0.mlp.up_proj.weight"] == "a rule skips it"
    assert left_alone(report)["model.layers.0.self_attn.o_proj.weight"] == "no rule names it"
    config, weights, name = quantization_config(out), decompress(out), rules[3]["name"]
    assert (config["format"], len(weights)) == ("mixed-precision", 10)
    assert group_of(config, "layers.1.mlp.up_proj")["weights"]["num_bits"] == 4
    assert group_of(config, "layers.0.mlp.up_proj") is None
    given = f"--storage u8 --zero-point 128 --scale {float(BF16(0.001))!r}"
    assert np.array_equal(weights[name], fake_quantize(tmp_path, {name: load(model)[name]}, given)[name])


@pytest.mark.parametrize(
    ("rules", "flags", "cause"),
    [
        (
            [{"name_regex": "mlp", "scheme": INT4}, {"name_regex": "ffn", "skip": True}],
            "",
            '"ffn" decides no',
        ),
        ([{"name_regex": "q_proj", "scheme": INT4}], "", "vLLM fuses"),
        ([{"name_regex": "embed", "scheme": INT4}], "", "are tied"),
        ([{"name_regex": "norm", "scheme": INT8}], "", "only the weights of linear layers"),
        ([{"name_regex": "mlp", "scheme": INT4 | {"block_size": 96}}], "", "must divide"),
        ([{"name_regex": "mlp", "scheme": INT4 | {"scale_dtype": "f32"}}], "", "would round the scales"),
        ([{"name_regex": "mlp", "scheme": INT4}], "--activations dynamic", "dynamic activations need"),
        ([{"name_regex": "mlp", "skip": True}], "", "nothing in"),
        ([{"name_regex": "(", "skip": True}], "", "entries[0]"),
        (None, "--storage i3", "it must be one of i4"),
        (None, "--storage i4 --axis 1", "channels must lie along axis 0"),
    ],
)
def test_what_cannot_be_done_is_refused_with_its_cause(model, out, rules, flags, cause):
    assert cause in convert(model, out, flags, rules, status=INVALID)
    assert not out.exists()


def test_what_transformers_could_not_load_is_refused(tmp_path, out):
    tensors = {"embed_tokens.weight": normal(8, 128), "layers.0.mlp.experts.0.w2.weight": normal(8, 128)}
    model = save(tmp_path / "in", tensors)
    assert "only in float" in convert(
        model, out, rules=[{"name_regex": "embed", "scheme": INT4}], status=INVALID
    )
    assert "use symmetric" in convert(model, out, "--storage i4", status=INVALID)
    convert(model, out, "--storage i4 --symmetric")


@pytest.mark.parametrize(
    "flags",
    ["--rules a.json --storage i4", "--rules a.json --model b", "--format gguf", "--activations static"],
)
def test_wrong_usage(model, out, flags):
    assert flags.split()[0] in convert(model, out, flags, status=USAGE)


def test_rules_from_a_daemon(model, out, tmp_path, daemon, name):
    rules = [{"name_regex": "_proj", "scheme": INT8}]
    daemon.call(f"PUT /v1/models/{name}", {"entries": rules, "profile": "torch"}).ok()
    report = convert(model, out, f"--model {name}", daemon=daemon)
    assert (report["model"], report["profile"]) == (f"{name}@1", "torch")
    convert(model, tmp_path / "local", "--profile torch", rules)
    assert_same(load(out), load(tmp_path / "local"))
    convert(model, tmp_path / "none", "--model nobody", daemon=daemon, status=NOT_FOUND)


def test_a_dry_run_lists_what_each_rule_takes(model, out):
    rules = {"entries": [{"name_regex": "down", "skip": True}, {"name_regex": "mlp", "scheme": INT4}]}
    text = quantd("convert", model, out, "--rules", "-", "--dry-run", input=json.dumps(rules)).stdout
    listed = {row[0]: row[3:] for row in rows(text)}
    assert listed["model.layers.0.mlp.down_proj.weight"] == ["0", "left alone: a rule skips it"]
    assert listed["model.layers.1.mlp.up_proj.weight"] == ["1", "i4 symmetric, groups of 32"]
    assert not out.exists()


def test_a_nan_is_named_by_its_index(tmp_path, out):
    weight = normal(1000, 512)
    weight[700, 5] = weight[900, 0] = np.nan
    model = save(tmp_path / "in", {"a.weight": weight})
    assert '"a.weight": the value at index 358405 is NaN' in convert(model, out, status=INVALID)
    assert list(tmp_path.iterdir()) == [model]
    convert(model, out, "--nan zero")
    assert decompress(out)["a.weight"][700, 5] == 0


@pytest.mark.parametrize("form", ["compressed-tensors", "safetensors"])
def test_shards_get_a_new_index(model, out, tmp_path, form):
    convert(save(tmp_path / "sharded", *llama(), shards=3), out, f"--storage i4 --format {form}")
    convert(model, tmp_path / "whole", f"--storage i4 --format {form}")
    assert_same(load(out), load(tmp_path / "whole"))
    index = json.loads((out / INDEX).read_text())
    assert index["weight_map"] == {
        name: file.name for file in out.glob("*.safetensors") for name in load(file)
    }
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in load(out).values())


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize(("form", "name"), [("compressed-tensors", "_shape"), ("safetensors", "_zero_point")])
def test_a_name_that_is_taken_is_refused(tmp_path, out, shards, form, name):
    tensors = {"a.weight": normal(8, 32), f"a.weight{name}": normal(2)}
    model = save(tmp_path / "in", tensors, shards=shards)
    assert f"a.weight{name}" in convert(model, out, f"--format {form}", status=INVALID)
    assert not out.exists()


def test_a_file_can_become_compressed_tensors(model, out):
    convert(model / "model.safetensors", out, "--format compressed-tensors")
    assert len(decompress(out)) == 14
