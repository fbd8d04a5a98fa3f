"""Model documents in binary, JSON and text format, against protoc and Python's protobuf."""

import json
import math
import random
import struct
import subprocess

import pytest
from google.protobuf import descriptor_pb2, json_format, message, message_factory, text_format
from harness import ROOT

PROTOC = ["protoc", f"-I{ROOT / 'proto'}", "quantd/v1/models.proto"]
BINARY, JSON, TEXT = "application/x-protobuf", "application/json", "text/x-protobuf"
LETTERS = "ab/:.'\"\\#[]{}<>, \t\n\x01\x7fé€😀"


@pytest.fixture(scope="module")
def model_type(tmp_path_factory):
    path = tmp_path_factory.mktemp("descriptors") / "models.binpb"
    subprocess.run([*PROTOC, "--include_imports", f"-o{path}"], check=True)
    return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file)[
        "quantd.v1.Model"
    ]


def protoc_encode(text):
    run = subprocess.run([*PROTOC, "--encode=quantd.v1.Model"], input=text, capture_output=True, check=False)
    return None if run.returncode else run.stdout


def random_float(rng):
    """Finite and above zero."""
    return rng.choice(
        [rng.randint(1, 99) / 8, struct.unpack("<f", struct.pack("<I", rng.randrange(1, 0x7E000000)))[0]]
    )


def random_model(rng, model_type):
    model = model_type(profile=rng.choice(["", "torch"]))
    for index in range(rng.randint(1, 3)):
        entry = model.entries.add(name=f"{index}" + "".join(rng.choices(LETTERS, k=rng.choice([0, 3, 70]))))
        kind = rng.randrange(4)
        if kind == 0:
            entry.name_regex = f"^{index}\\.w"
            entry.skip = True
        elif kind == 1:
            entry.scheme.storage = "i4"
            entry.scheme.axis = rng.randint(-1, 1)
        else:
            for _ in range(rng.randint(1, 2)):
                entry.params.add(affine_params={"scale": random_float(rng), "zero_point": rng.randint(-8, 7)})
            entry.params.add(min_max={"min": rng.choice([-0.0, 0, -1.5]), "max": 0.7})
            entry.meta.num_bits = rng.choice([0, 4])
    for index in range(rng.randrange(2)):
        model.tensors.add(name=f"t{index}", dtype="f32", shape=[rng.choice([0, 3, 2**40]), 2])
    return model


def stored(daemon, name, document, content_type, accept=BINARY):
    """The document as the daemon gives it back, or None if it is refused."""
    reply = daemon.call(f"PUT /v1/models/{name}", document, content_type)
    if reply.status != 200:
        assert reply.status == 400, reply.body
        assert reply.json()["message"]
        return None
    return daemon.call(f"GET /v1/models/{name}", headers={"Accept": accept}).ok().body


def damaged(rng, document, pieces):
    at = rng.randrange(len(document))
    return document[:at] + rng.choice([b"", *pieces]) + document[at + rng.randrange(2) :]


def delimited(number, payload):
    assert number < 16 and len(payload) < 128
    return bytes([number << 3 | 2, len(payload)]) + payload


def canonical(model):
    model.DiscardUnknownFields()
    return model.SerializeToString()


def test_every_format_is_read_and_written_without_loss(daemon, name, model_type):
    rng = random.Random(1)
    for _ in range(40):
        model = random_model(rng, model_type)
        wire = model.SerializeToString()
        for content_type, document in [
            (BINARY, wire),
            (JSON, json_format.MessageToJson(model)),
            (
                JSON,
                json_format.MessageToJson(
                    model, preserving_proto_field_name=True, indent=None, ensure_ascii=False
                ),
            ),
            (TEXT, text_format.MessageToString(model, as_utf8=False)),
            (
                TEXT,
                text_format.MessageToString(
                    model,
                    as_utf8=True,
                    as_one_line=True,
                    pointy_brackets=True,
                    use_short_repeated_primitives=True,
                ),
            ),
        ]:
            assert stored(daemon, name, document, content_type) == wire, document
        assert canonical(json_format.Parse(stored(daemon, name, wire, BINARY, JSON), model_type())) == wire
        assert protoc_encode(stored(daemon, name, wire, BINARY, TEXT)) == wire


def test_damaged_binary_is_read_as_protobuf_does(daemon, name, model_type):
    rng = random.Random(2)
    for _ in range(400):
        wire = damaged(rng, random_model(rng, model_type).SerializeToString(), [bytes([rng.randrange(256)])])
        try:
            expected = stored(daemon, name, canonical(model_type.FromString(wire)), BINARY)
        except message.DecodeError:
            expected = None
        assert stored(daemon, name, wire, BINARY) == expected, wire.hex()


def test_binary_pieces_merge_as_in_protobuf(daemon, name, model_type):
    half, two = b"\x0d" + struct.pack("<f", 0.5), b"\x15" + struct.pack("<f", 2)
    unknown = [
        b"\x20\x07",
        b"\x3b\x08\x01\x3c",
        b"\x0d\0\0\0\0",
        b"\x28\x01",
    ]  # a number, a group, wrong wire types
    choices = [
        delimited(1, half + two),
        delimited(1, two),
        delimited(2, half),
        delimited(2, b"\x10\x03"),
        delimited(2, b"\x10\x00"),
    ]
    metas = [delimited(5, part) for part in (b"", b"\x08\x04", b"\x08\x00", b"\x10\x01")]
    rng = random.Random(3)
    accepted = 0
    for _ in range(150):
        parts = [delimited(1, b"w"), delimited(3, b"".join(rng.choices(choices, k=4)))]
        parts += rng.choices([*metas, *metas, *unknown, delimited(2, b"x")], k=5)
        rng.shuffle(parts)
        wire = delimited(1, b"".join(parts)) + b"\xaa\x06\x0e\x0a\x01w\x12\x03f32\x18\x02\x1a\x02\x03\x04"
        result = stored(daemon, name, wire, BINARY)
        assert result == stored(daemon, name, canonical(model_type.FromString(wire)), BINARY), wire.hex()
        accepted += result is not None
    assert accepted > 75


def assert_read_as_protoc_does(daemon, name, text):
    wire = protoc_encode(text)
    expected = None if wire is None else stored(daemon, name, wire, BINARY)
    assert stored(daemon, name, text, TEXT) == expected, text


def test_damaged_text_is_read_as_protoc_does(daemon, name, model_type):
    rng = random.Random(4)
    for _ in range(250):
        text = text_format.MessageToString(
            random_model(rng, model_type), as_one_line=True, use_short_repeated_primitives=True
        )
        pieces = [bytes([c]) for c in b"{}<>[]:;,-.0exf#'\"\\ \n"]
        assert_read_as_protoc_does(daemon, name, damaged(rng, text.encode(), pieces) + b"\n")


def test_text_tokens_are_read_as_protoc_does(daemon, name):
    numbers = (
        "1 1. .5 . 1f 1.e1F 1e 1e+2 1e-46 1e999 0x1F 0X1f 0x 017 08 00.5 0b1 -0 +1 --1 1_0 1.2.3 inf NaN"
    )
    escapes = r"\a \? \0 \18 \400 \x4 \x414 \xg \q \u00e9 \u12 \ud83d\ude00 \ud83d \U0001F600 \303\251 \303"
    bools = "t True TRUE 1 0x1 2 -1 1.0 'true' [true]"
    entries = [
        *(f"name:'w' params{{affine_params{{scale:{number}}}}}" for number in numbers.split()),
        *(f"name:'w' params{{affine_params{{scale:1 zero_point:{number}}}}}" for number in numbers.split()),
        *(f"name: 'w{escape}' skip: true" for escape in escapes.split()),
        *(f"name: 'w' skip: {word}" for word in bools.split()),
        "name: 'w' skip: false skip: true",
        "name: '' name: 'w' skip: true",
        "name: 'w' scheme {} scheme {}",
        "name: 'w' scheme { block_shape: [1,] }",
        "name: 'w' scheme { block_shape: [] block_shape: 2;, }",
        "name: 'w' scheme { blockSize: 2 }",
    ]
    for entry in entries:
        assert_read_as_protoc_does(daemon, name, f"entries {{ {entry} }}".encode())


def test_damaged_json_is_read_as_protobuf_does(daemon, name, model_type):
    rng = random.Random(5)
    for _ in range(400):
        text = json_format.MessageToJson(random_model(rng, model_type), indent=None).encode()
        text = damaged(rng, text, [bytes([c]) for c in b'{}[]:,-.0e/"\\ \n'])
        try:
            json.loads(text)
        except ValueError:
            assert stored(daemon, name, text, JSON) is None, text
            continue
        # Python also takes what float() and int() do, so only what quantd accepts is compared.
        result = stored(daemon, name, text, JSON)
        assert result is None or result == canonical(json_format.Parse(text, model_type())), text


@pytest.mark.parametrize(
    ("content_type", "document"),
    [
        (JSON, '{\n"entries": [\n{"name": "é",\n"skip": true}\n]\n}\n'),
        (TEXT, '# é\nentries {\nname: "é" # x\nskip: true\n}\n'),
    ],
)
def test_files_as_editors_save_them(daemon, name, content_type, document):
    expected = stored(daemon, name, document, content_type)
    assert expected
    assert stored(daemon, name, document.replace("\n", "\r\n").encode("utf-8-sig"), content_type) == expected
    assert stored(daemon, name, document.replace("\n", "\r"), content_type) == expected
    for encoding, cause in [("utf-16", "UTF-16"), ("utf-16-be", "UTF-16"), ("cp1252", "not UTF-8")]:
        daemon.call(f"PUT /v1/models/{name}", document.encode(encoding), content_type).fails(
            400, "invalid_argument", cause
        )


def test_doubles_survive_json(daemon):
    rng = random.Random(6)
    scales = [math.ldexp(1 + rng.random(), rng.randint(-1074, 1022)) for _ in range(20000)]
    reply = daemon.call("POST /v1/types/check", {"params": {"expressed": "f64", "axis": 0, "scales": scales}})
    assert reply.ok().json()["params"]["scales"] == scales


def test_text_whose_line_ends_were_stripped_is_refused(daemon, name):
    text = '# by hand\nentries { name: "w" skip: true }\n'
    reply = daemon.call(f"PUT /v1/models/{name}", text.replace("\n", ""), "text/x-protobuf")
    reply.fails(400, "invalid_argument", "--data-binary")
