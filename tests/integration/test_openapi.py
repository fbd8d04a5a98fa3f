"""/openapi.json is valid, and true of the daemon."""

import re

import pytest
from harness import ROOT
from openapi_schema_validator import OAS30Validator
from openapi_spec_validator import validate


@pytest.fixture(scope="module")
def document(daemon):
    return daemon.call("GET /openapi.json").ok().json()


def operations(document):
    return [
        (verb, route, operation)
        for route, item in document["paths"].items()
        for verb, operation in item.items()
    ]


def assert_fits(document, described, value):
    schema = described["content"]["application/json"]["schema"]
    OAS30Validator(schema | {"components": document["components"]}).validate(value)


def test_it_passes_the_validator(document):
    validate(document)


def test_each_method_has_both_routes(document):
    methods = re.findall(r"rpc (\w+)", (ROOT / "proto/quantd/v1/quantd.proto").read_text())
    listed = [operation["operationId"] for _, _, operation in operations(document)]
    assert sorted(listed) == sorted(methods + [f"Rpc{method}" for method in methods])


def test_each_route_and_query_parameter_exists(daemon, name, document):
    for verb, route, operation in operations(document):
        path = re.sub(r"\{\w+\}", name, route)
        query = [item["name"] for item in operation.get("parameters", []) if item["in"] == "query"]
        body = b"{}" if "requestBody" in operation else None
        takes_files = body and "application/x-npy" in operation["requestBody"]["content"]
        for key in ["", *query]:
            call = f"{verb.upper()} {path}?{key and key + '=1'}"
            reply = daemon.call(call, body, "application/x-npy" if takes_files else "application/json")
            assert b"no route" not in reply.body, call
            assert b"unknown field" not in reply.body, call
            assert reply.status != 415, call


def test_real_calls_fit_the_schemas(daemon, document):
    operation = document["paths"]["/v1/quantize"]["post"]
    tensor = {"name": "w", "dtype": "f32", "shape": [2], "values": [0, 1]}
    request = {"tensors": [tensor], "params": {"scales": [0.5]}, "measure": True}
    assert_fits(document, operation["requestBody"], request)
    reply = daemon.call("POST /v1/quantize", request).ok().json()
    assert reply["tensors"][0]["sqnr_db"] == "Infinity"
    assert_fits(document, operation["responses"]["200"], reply)
    error = daemon.call("POST /v1/quantize", {"tensor": []}).json()
    assert_fits(document, document["components"]["responses"]["Error"], error)
    assert {"scheme.block_shape", "dtype"} <= {item["name"] for item in operation["parameters"]}
