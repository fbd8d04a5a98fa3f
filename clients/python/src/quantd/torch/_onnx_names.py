"""Finds a module's activations in its ONNX graph by their values, whichever exporter named and fused them."""

import os
import warnings
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import torch
from torch import nn

from quantd.torch._hooks import INPUT, Hooks, Point, all_modules, unwrap

Values = np.ndarray[Any, Any]
TOLERANCE = 1e-4  # of the norm. Folding a BatchNorm moves values by about 1e-6.


def _torch_activations(root: nn.Module, example: tuple[torch.Tensor, ...]) -> dict[str, Values]:
    """In the order of their making. A tensor that modules only hand on keeps the name of its maker."""
    values: dict[Point, Values] = {}
    seen: dict[tuple[int, int], torch.Tensor] = {}  # holds them, so that no id is used again
    calls: Counter[str] = Counter()

    def visit(point: Point, tensor: torch.Tensor) -> torch.Tensor:
        calls[point.module] = point.call + 1
        if (id(tensor), tensor._version) not in seen:
            seen[id(tensor), tensor._version] = tensor
            values[point] = tensor.detach().to("cpu", torch.float32, copy=True).numpy()
        return tensor

    hooks = Hooks(root, [INPUT, *all_modules(root)], visit)
    try:
        with torch.inference_mode(False), torch.no_grad():
            root(*(each.clone() for each in example))
    finally:
        hooks.remove()
    return {
        point.name_of_call if calls[point.module] > 1 else point.name: each for point, each in values.items()
    }


def _onnx_tensors(path: str | os.PathLike[str], example: tuple[torch.Tensor, ...]) -> dict[str, Values]:
    import onnx
    import onnxruntime

    model = onnx.load(os.fspath(path))
    made = [name for node in model.graph.node for name in node.output if name]
    outputs = {each.name for each in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made if name not in outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    inputs = [each.name for each in session.get_inputs()]
    if len(inputs) != len(example):
        raise ValueError(f"the graph takes {', '.join(inputs)}, but there are {len(example)} example inputs")
    feeds = {name: each.numpy(force=True) for name, each in zip(inputs, example, strict=True)}
    tensors = feeds | dict(zip(made, session.run(made, feeds), strict=True))
    return {
        name: each
        for name, each in tensors.items()
        if isinstance(each, np.ndarray) and each.dtype.kind == "f"
    }


def _are_alike(ours: Values, theirs: Values) -> bool:
    if ours.shape != theirs.shape:
        return False
    with np.errstate(all="ignore"):  # attention masks
        difference = np.linalg.norm(np.where(ours == theirs, 0, ours - theirs).astype(np.float64).ravel())
    return bool(difference <= TOLERANCE * np.linalg.norm(ours[np.abs(ours) < 6e4].astype(np.float64)))


def onnx_names(module: nn.Module, path: str | os.PathLike[str], *example: torch.Tensor) -> dict[str, str]:
    """Maps the module's activations to the graph's tensors, for the `names` of `observe` and `fake_quantize`.

    Both run on the example, which should be real data, and tensors with the same values are paired. What the
    graph has fused away is left out. Needs onnx and onnxruntime.
    """
    root = unwrap(module)
    if root.training:
        raise ValueError("call eval() on the module first, as for exporting it")
    activations, tensors = _torch_activations(root, example), _onnx_tensors(path, example)
    groups = defaultdict(list)
    for name, values in tensors.items():
        groups[tuple(ours for ours, each in activations.items() if _are_alike(each, values))].append(name)
    groups.pop((), None)
    uses = Counter(name for ours in groups for name in ours)
    names: dict[str, str] = {}
    for ours, theirs in groups.items():
        # Tensors that agree on this example, as around a clip that did nothing, pair up in order.
        if len(ours) == len(theirs) and all(uses[name] == 1 for name in ours):
            names.update(zip(ours, theirs, strict=True))
        else:
            warnings.warn(
                f"left out, since the example does not tell them apart: {ours} and {theirs}", stacklevel=2
            )
    if not any(ours and not ours[0].startswith(INPUT) for ours in groups):
        raise ValueError(f"no activation of the module appears in {path}; export it again from this module")
    return names
