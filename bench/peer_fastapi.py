"""Per-tensor i8 behind FastAPI and ONNX Runtime, set up for speed.

It has uvloop, httptools, orjson, one warm session, no access log, and no validation by pydantic.

Usage: peer_fastapi.py PORT
"""

import sys

import numpy as np
import onnxruntime
import orjson
import uvicorn
from fastapi import FastAPI, Request, Response
from numpy.typing import NDArray
from onnx import TensorProto, helper
from servers import load_messages


def open_session() -> onnxruntime.InferenceSession:
    inputs = {"x": TensorProto.FLOAT, "scale": TensorProto.FLOAT, "zero_point": TensorProto.INT8}
    graph = helper.make_graph(
        [helper.make_node("QuantizeLinear", list(inputs), ["codes"])],
        "quantize",
        [helper.make_tensor_value_info(name, dtype, None) for name, dtype in inputs.items()],
        [helper.make_tensor_value_info("codes", TensorProto.INT8, None)],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


SESSION, MESSAGES = open_session(), load_messages()


def quantize(values: NDArray[np.float32], scale: float, zero_point: int) -> NDArray[np.int8]:
    inputs = {"x": values, "scale": np.array(scale, np.float32), "zero_point": np.array(zero_point, np.int8)}
    codes: NDArray[np.int8] = SESSION.run(["codes"], inputs)[0]
    return codes


async def rest(request: Request) -> Response:
    body, media = await request.body(), request.headers["content-type"]
    if media == "application/octet-stream":
        query = request.query_params
        params = float(query["params.scales"]), int(query["params.zero_points"])
        return Response(quantize(np.frombuffer(body, np.float32), *params).tobytes(), media_type=media)
    message = orjson.loads(body)
    params = message["params"]["scales"][0], message["params"]["zero_points"][0]
    for tensor in message["tensors"]:
        tensor.update(dtype="i8", values=quantize(np.array(tensor["values"], np.float32), *params))
    return Response(orjson.dumps(message, option=orjson.OPT_SERIALIZE_NUMPY), media_type=media)


async def rpc(request: Request) -> Response:
    message = MESSAGES["quantd.v1.QuantizeRequest"].FromString(await request.body())
    params = message.params.scales[0], message.params.zero_points[0]
    for tensor in message.tensors:
        tensor.dtype, tensor.data = "i8", quantize(np.frombuffer(tensor.data, np.float32), *params).tobytes()
    return Response(message.SerializeToString(), media_type="application/proto")


if __name__ == "__main__":
    app = FastAPI(openapi_url=None)
    app.add_api_route("/v1/quantize", rest, methods=["POST"])
    app.add_api_route("/quantd.v1.Quantd/Quantize", rpc, methods=["POST"])
    app.add_api_route("/readyz", lambda: None)
    extras = dict.fromkeys(["access_log", "proxy_headers", "server_header", "date_header"], False)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), loop="uvloop", http="httptools", **extras)
