"""Replays tests/cases/*.json under each instruction set that this machine has, and on PostgreSQL.

A file is a list of {"name", "steps"}. In a step, "{id}" becomes a name that no other case uses.

    call                "POST /v1/quantize"
    json, text or hex   the body; "content_type" goes with the last two
    headers             further request headers
    status              the reply's status, 200 unless given
    expect              a pattern for the JSON reply: see check()
    expect_hex          the reply's bytes
    message_has         pieces of the error's message
"""

import contextlib
import json
import platform
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, Daemon

CASES = [
    pytest.param(case["steps"], id=f"{path.stem}: {case['name']}")
    for path in sorted((ROOT / "tests/cases").glob("*.json"))
    for case in json.loads(path.read_text(encoding="utf-8"))
]


def instruction_sets():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    present = {
        "scalar": True,
        "avx2": {"avx2", "f16c"} <= flags,
        "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= flags,
        "neon": platform.machine() == "aarch64",
    }
    return [isa for isa in present if present[isa]]


@pytest.fixture(scope="module", params=[*instruction_sets(), "postgresql"])
def each_daemon(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        if request.param == "postgresql":
            env = {"QUANTD_DATABASE": stack.enter_context(request.getfixturevalue("postgres").database())}
        else:
            env = {"QUANTD_ISA": request.param}
        running = stack.enter_context(Daemon(tmp_path_factory.mktemp("data"), env=env))
        assert "QUANTD_ISA" not in env or running.call("GET /v1/info").json()["isa"] == request.param
        yield running


def fits(pattern, value):
    try:
        check(pattern, value)
    except AssertionError:
        return False
    return True


def check(pattern, value, where="reply"):
    """Objects may have further keys. Fractions are compared as float32, unless that overflows."""
    match pattern:
        case {"$absent": True}:
            assert value is None, where
        case {"$between": [low, high]}:
            assert isinstance(value, int | float) and low <= value <= high, where
        case {"$has": members}:
            for member in members:
                assert any(fits(member, item) for item in value or []), f"{where} lacks {member}"
        case dict():
            assert isinstance(value, dict), where
            for key in pattern:
                check(pattern[key], value.get(key), f"{where}.{key}")
        case list():
            assert isinstance(value, list) and len(value) == len(pattern), where
            for index, item in enumerate(value):
                check(pattern[index], item, f"{where}[{index}]")
        case _ if {type(pattern), type(value)} in ({float}, {float, int}):
            precision = np.float32 if abs(pattern) <= float(np.finfo(np.float32).max) else float
            assert precision(value) == precision(pattern), where
        case _:
            assert (type(value), value) == (type(pattern), pattern), where


def body_of(step):
    if "json" in step:
        return json.dumps(step["json"])
    return bytes.fromhex(step["hex"]) if "hex" in step else step.get("text")


@pytest.mark.parametrize("steps", CASES)
def test_case(each_daemon, name, steps):
    for step in json.loads(json.dumps(steps).replace("{id}", name)):
        content_type = step.get("content_type", "application/json")
        reply = each_daemon.call(step["call"], body_of(step), content_type, step.get("headers"))
        assert reply.status == step.get("status", 200), (step["call"], reply.body[:500])
        if "expect" in step:
            check(step["expect"], reply.json(), step["call"])
        if "expect_hex" in step:
            assert reply.body.hex() == step["expect_hex"]
        for piece in step.get("message_has", []):
            assert piece in reply.json()["message"]


@pytest.mark.parametrize(
    ("pattern", "value"),
    [
        ({"a": 1}, {"b": 1}),
        ([1], [1, 2]),
        (1, True),
        (2**24 + 1, 2**24),
        (0.1, 0.1000001),
        (1e300, 1e299),
        ({"$absent": True}, 0),
        ({"$between": [0, 1]}, 1.5),
        ({"$has": [{"a": 1}]}, [{"a": 2}]),
    ],
)
def test_a_wrong_reply_does_not_fit(pattern, value):
    assert not fits(pattern, value)
