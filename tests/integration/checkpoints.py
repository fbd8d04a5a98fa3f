"""Small checkpoints, and a reader of compressed-tensors in NumPy, for the tests of `quantd convert`."""

import json
import re
import shlex

import ml_dtypes
import numpy as np
import safetensors.numpy
from command_line import quantd
from harness import code_blocks
from wire import header_of

BF16 = ml_dtypes.bfloat16
DTYPES = {"BF16": BF16, "F16": "f2", "F32": "f4", "F64": "f8", "F8_E4M3": ml_dtypes.float8_e4m3fn}
DTYPES |= {f"{kind.upper()}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}
INDEX = "model.safetensors.index.json"


def normal(*shape, dtype=BF16, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.05, shape).astype(dtype)


def llama(hidden=128, inner=256, dtype=BF16):
    """The tensors and the config of a model with two layers and a tied head."""
    shapes = {"model.embed_tokens": (96, hidden), "model.norm": (hidden,)}
    for layer in range(2):
        parts = {f"self_attn.{name}_proj": (hidden, hidden) for name in "qo"}
        parts |= {f"self_attn.{name}_proj": (hidden // 2, hidden) for name in "kv"}
        parts |= {f"mlp.{name}_proj": (inner, hidden) for name in ("gate", "up")}
        parts |= {"mlp.down_proj": (hidden, inner)}
        parts |= {f"{name}_layernorm": (hidden,) for name in ("input", "post_attention")}
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in parts.items()}
    tensors = {
        f"{name}.weight": normal(*shape, dtype=dtype, seed=seed) if shape[1:] else np.ones(shape, dtype)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 96}
    config |= {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": True}
    return tensors, config | {"dtype": np.dtype(dtype).name}


def save(folder, tensors, config=None, shards=1):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config or {}, indent=2))
    files = [f"model-{number + 1:05}-of-{shards:05}.safetensors" for number in range(shards)]
    files = files if shards > 1 else ["model.safetensors"]
    places = {name: files[index % shards] for index, name in enumerate(tensors)}
    for file in files:
        safetensors.numpy.save_file({n: t for n, t in tensors.items() if places[n] == file}, folder / file)
    if shards > 1:
        (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def load(path):
    """The tensors of a file, or of all files of a folder."""
    if path.is_dir():
        return {name: array for file in path.glob("*.safetensors") for name, array in load(file).items()}
    with safetensors.safe_open(path, "np") as checked:
        names = checked.keys()
    file = path.read_bytes()
    header, data = header_of(file), file[8 + int.from_bytes(file[:8], "little") :]
    entries = {name: header[name] for name in names}
    return {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], DTYPES[entry["dtype"]]).reshape(
            entry["shape"]
        )
        for name, entry in entries.items()
    }


def convert(source, target, flags="", rules=None, **options):
    """Gives the JSON report, or standard error where the run is to fail."""
    arguments = flags.split()
    if rules is not None:
        arguments += ["--rules", "-"]
        options["input"] = json.dumps({"entries": rules})
    result = quantd("convert", source, target, "--json", *arguments, **options)
    return result.stderr if result.returncode else json.loads(result.stdout)


def left_alone(report):
    return {tensor["name"]: tensor["left_alone"] for tensor in report["tensors"] if "left_alone" in tensor}


def quantization_config(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


def group_of(config, module):
    """The group that a loader gives a linear layer, or None."""

    def matches(names):
        return sum(
            bool(re.match(n[3:], module)) if n[:3] == "re:" else n in (module, "Linear") for n in names
        )

    groups = [group for group in config["config_groups"].values() if matches(group["targets"])]
    assert sum(matches(group["targets"]) for group in groups) <= 1  # transformers warns of a second
    return None if matches(config["ignore"]) or not groups else groups[0]


def unpack(words, bits, count):
    """Along the last axis. What pads the last word must be zero."""
    fields = words.view(np.uint32)[..., None] >> np.arange(0, 32, bits) & (1 << bits) - 1
    fields = fields.reshape(len(words), -1)
    assert not fields[:, count:].any()
    return fields[:, :count] - (1 << bits - 1)


def decompress(folder):
    """Each quantized weight, computed in f32."""
    stored, config, weights = load(folder), quantization_config(folder), {}
    for name in [name.removesuffix("_scale") for name in stored if name.endswith(".weight_scale")]:
        group, scales = group_of(config, name.removesuffix(".weight")), stored[f"{name}_scale"].astype("f4")
        bits, scales = group["weights"]["num_bits"], np.atleast_2d(scales)
        if group["format"] == "pack-quantized":
            codes = unpack(stored[f"{name}_packed"], bits, stored[f"{name}_shape"][1])
        else:
            codes = stored[name]
        zero_points = np.zeros_like(scales)
        assert group["weights"]["symmetric"] == (f"{name}_zero_point" not in stored)
        if not group["weights"]["symmetric"]:
            zero_points = unpack(stored[f"{name}_zero_point"].T.copy(), bits, len(codes)).T
        block = np.ones(np.array(codes.shape) // scales.shape, "f4")
        weights[name] = (codes.astype("f4") - np.kron(zero_points.astype("f4"), block)) * np.kron(
            scales, block
        )
    return weights


def fake_quantize(folder, tensors, flags):
    """What the Quantize operation makes of these tensors, in f32."""
    paths = [folder / f"{name}.safetensors" for name in ("reals", "codes", "fakes")]
    safetensors.numpy.save_file(tensors, paths[0])
    quantd("quantize", *paths[:2], *flags.split())
    quantd("dequantize", *paths[1:], "--output-dtype", "f32")
    return load(paths[2])


def follow_guide(folder):
    """Runs the guide's quantd commands in a folder that holds its model, and gives their output."""
    (folder / "rules.txtpb").write_text(*code_blocks("checkpoints.md", "textproto"))
    lines = [
        line
        for block in code_blocks("checkpoints.md", "sh")
        for line in block.splitlines()
        if line.startswith("quantd ")
    ]
    return [quantd(*shlex.split(line, comments=True)[1:], cwd=folder).stdout for line in lines]
