"""CheckType against mlir-opt, on random types and on damaged ones."""

import math
import random
import re
import shutil
import struct
import subprocess

import pytest

MLIR_OPT = next(filter(None, (shutil.which(f"mlir-opt-{n}") for n in (22, *range(40, 20, -1)))), None)
needs_mlir = pytest.mark.skipif(not MLIR_OPT, reason="mlir-opt 21 or later is not installed")
# Powers of two that each expressed type holds.
EXPONENTS = {"f64": (-1074, 1022), "f32": (-149, 126), "f16": (-24, 14), "bf16": (-133, 126)}
# Where docs/mlir.md says that quantd is stricter.
STRICTER = re.compile(
    "expected a zero point|listed twice|has a block size, but|has no block size|nested too deep"
    "|an expressed type|expected an axis, a whole number from 0 to 7|the scale is NaN|too many axes"
)


def random_scale(rng, expressed):
    low, high = EXPONENTS[expressed] if rng.random() < 0.3 else (-14, 14)
    value = math.ldexp(1 + rng.random(), rng.randint(low, high))
    return rng.choice(
        [
            f"{value:.17e}",
            f"{max(value, 2.0 ** (low + 1)):.{rng.randint(1, 8)}E}",
            f"{rng.randint(1, 60000 if expressed == 'f16' else 10 ** rng.randint(1, 20))}.",
            f"{2.0 ** rng.randint(low, high):.30e}",
            "0x" + struct.pack(">d", value).hex(),
        ]
    )


def random_type(rng):
    """A valid element type, and the dimensions of a tensor that it fits."""
    kind = rng.randrange(3)
    fewest_bits = 2 if kind == 2 else 1  # mlir-opt loses 1-bit sub-channel zero points
    bits, signed = rng.choice([rng.randint(fewest_bits, 32), 4, 8]), rng.random() < 0.5
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    storage = rng.choice(["i", "si"] if signed else ["u", "ui"]) + str(bits)
    if rng.random() < 0.3:
        storage += "<{}:{}>".format(*sorted(rng.sample(range(low, high + 1), 2)))
    expressed = rng.choice(list(EXPONENTS))

    def scales(counts):
        if counts:
            return "{" + ", ".join(scales(counts[1:]) for _ in range(counts[0])) + "}"
        zero_point = rng.choice([low, high, rng.randint(low, high)])
        return random_scale(rng, expressed) + rng.choice(["", f":{zero_point}", f" : {zero_point:#x}"])

    shape = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
    if kind == 0:
        rest = f", {scales([])}"
    elif kind == 1:
        axis = rng.randrange(len(shape))
        rest = f":{axis}, {scales([shape[axis]])}"
    else:
        blocks = {
            axis: rng.randint(1, 4) for axis in rng.sample(range(len(shape)), rng.randint(0, len(shape)))
        }
        listed = ", ".join(f"{axis}:{size}" for axis, size in blocks.items())
        rest = f":{{{listed}}}, {scales([size if axis in blocks else 1 for axis, size in enumerate(shape)])}"
        shape = [size * blocks.get(axis, 1) for axis, size in enumerate(shape)]
    return f"!quant.uniform<{storage}:{expressed}{rest}>", shape


def damaged(rng, text):
    at = rng.randrange(len("!quant.uniform"), len(text))
    return text[:at] + rng.choice(["", *"0179.,:-+<>{} ex"]) + text[at + rng.randrange(2) :]


def mlir_opt(chunks):
    """The first quantized type in each piece of IR as mlir-opt prints it, or None if it is refused."""
    source = "\n// -----\n".join(chunks)
    run = subprocess.run(
        [MLIR_OPT, "--split-input-file"], input=source, capture_output=True, text=True, check=False
    )
    outputs = run.stdout.split("// -----")
    assert len(outputs) == len(chunks), run.stderr[-2000:]
    found = (re.search(r"!quant\.uniform<\w+(<[^>]*>)?[^>]*>", output) for output in outputs)
    return [match and unsigned_zero_points(match[0]) for match in found]


def unsigned_zero_points(text):
    """mlir-opt prints those of an unsigned sub-channel type as signed."""
    unsigned = re.match(r"!quant\.uniform<u(\d+)[^{]*:\{", text)
    return re.sub(r":(-\d+)", lambda m: f":{int(m[1]) + 2 ** int(unsigned[1])}", text) if unsigned else text


def check(daemon, **request):
    return daemon.call("POST /v1/types/check", request)


def assert_same_verdict(daemon, text, expected):
    reply = check(daemon, type=text)
    if reply.status == 200:
        assert reply.json()["type"] == expected, text
    else:
        reply.fails(400, "invalid_argument", "column")
        assert expected is None or STRICTER.search(reply.json()["message"]), text


@needs_mlir
def test_valid_types_are_printed_alike_and_read_back(daemon):
    rng = random.Random(1)
    types = [random_type(rng)[0] for _ in range(600)]
    for text, expected in zip(types, mlir_opt([f"func.func private @f({t})" for t in types]), strict=True):
        reply = check(daemon, type=text).ok().json()
        assert reply["type"] == expected, text
        assert check(daemon, type=reply["type"]).ok().json() == reply
        assert check(daemon, params=reply["params"]).ok().json()["params"] == reply["params"]


@needs_mlir
def test_damaged_types_get_the_same_verdict(daemon):
    rng = random.Random(2)
    types = [damaged(rng, random_type(rng)[0]) for _ in range(1500)]
    verdicts = mlir_opt([f"func.func private @f({text})" for text in types])
    assert 100 < verdicts.count(None) < 1400
    for text, expected in zip(types, verdicts, strict=True):
        assert_same_verdict(daemon, text, expected)


@needs_mlir
def test_shapes_get_the_verdict_of_dcast(daemon):
    rng = random.Random(3)
    types, casts = [], []
    for _ in range(600):
        element, shape = random_type(rng)
        shape[rng.randrange(len(shape))] = rng.choice([shape[0], "?", 0, 1, 2, 4, 6])
        dimensions = "".join(f"{size}x" for size in rng.choice([shape] * 6 + [shape[1:], [*shape, 1], ["*"]]))
        types.append(f"tensor<{dimensions}{element}>")
        expressed = re.search(r":(b?f\d+)", element)[1]
        cast = f"%0 = quant.dcast %x : {types[-1]} to tensor<{dimensions}{expressed}>"
        casts.append(f"func.func @f(%x: {types[-1]}) {{\n{cast}\nreturn\n}}")
    verdicts = mlir_opt(casts)
    assert 60 < verdicts.count(None) < 540
    for text, expected in zip(types, verdicts, strict=True):
        assert_same_verdict(daemon, text, expected)


def test_sub_channel_params_are_rounded_like_a_type(daemon):
    params = {"expressed": "f16", "scales": [0.1], "block_shape": [2], "scale_shape": [1]}
    assert (
        check(daemon, params=params).ok().json()
        == check(daemon, type="!quant.uniform<i8:f16:{0:2}, {0.1}>").json()
    )


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ({}, "neither type nor params"),
        ({"type": "!quant.uniform<i8:f32, 1.0>", "params": {}}, "both given"),
        ({"params": {"storage": "f8E4M3FN", "scales": [1]}}, "f8E4M3FN"),
        ({"params": {"scales": [1], "axis": -1}}, "axis is -1"),
        ({"params": {"scales": [1e5], "expressed": "f16"}}, "65504"),
        ({"params": {"scales": [1, 2], "block_shape": [4]}, "shape": [6]}, "does not divide"),
    ],
)
def test_what_has_no_type_is_refused(daemon, body, text):
    check(daemon, **body).fails(400, "invalid_argument", text)


def test_a_million_scales(daemon):
    row = "{" + ", ".join(f"{index}.5:-3" for index in range(1000)) + "}"
    reply = (
        check(daemon, type="!quant.uniform<i4:f32:{0:1, 1:32}, {" + ", ".join([row] * 1000) + "}>")
        .ok()
        .json()
    )
    assert reply["params"]["scales"] == [index + 0.5 for index in range(1000)] * 1000
    assert reply["type"].endswith("9.985000e+02:-3, 9.995000e+02:-3}}>")
