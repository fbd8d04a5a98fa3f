"""A small ONNX graph, and what ONNX Runtime's quantizer made of a graph."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: RANDOM.standard_normal(shape, np.float32)
    for name, shape in {"w": (8, 3), "b": (3,), "v": (3, 2)}.items()
}


def save_small_graph(path):
    """h = x @ w + b, r = relu(h), y = r @ v."""
    nodes = [
        helper.make_node("Gemm", ["x", "w", "b"], ["h"]),
        helper.make_node("Relu", ["h"], ["r"]),
        helper.make_node("MatMul", ["r", "v"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", None]) for name in "xy")
    weights = [numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()]
    graph = helper.make_graph(nodes, "small", [x], [y], weights)
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]), path)
    return path


class Batches:
    """A CalibrationDataReader."""

    def __init__(self, name, batches):
        self.feeds = ({name: batch} for batch in batches)

    def get_next(self):
        return next(self.feeds, None)


def used_params(path):
    """The dtype, scales and zero points of each DequantizeLinear, by the tensor that they are named for."""
    graph = onnx.load(path).graph
    arrays = {each.name: numpy_helper.to_array(each).ravel() for each in graph.initializer}
    return {
        scale.removesuffix("_scale"): (
            arrays[zero_point].dtype.name,
            arrays[scale].tolist(),
            arrays[zero_point].astype(int).tolist(),
        )
        for _, scale, zero_point in (node.input for node in graph.node if node.op_type == "DequantizeLinear")
    }
