"""A stored model as fake quantization, by torch's operators, whose gradient is straight-through."""

import math
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from quantd._client import Client
from quantd.errors import FailedPrecondition, NotFound
from quantd.messages import Params, ResolvedTensor
from quantd.torch._hooks import Hooks, Names, Point, Selection, all_modules, default_names, unwrap


class _Operator(nn.Module):
    """Its scales are no buffers, which `module.half()` would round."""

    def __init__(self, name: str, params: Params) -> None:
        super().__init__()
        if params.storage.startswith("f"):
            raise FailedPrecondition(f'tensor "{name}": torch cannot fake-quantize to {params.storage}')
        self.name, self.params = name, params
        self._arrays: dict[torch.device, tuple[torch.Tensor, torch.Tensor]] = {}

    def _on(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        if device not in self._arrays:
            with torch.inference_mode(False):
                self._arrays[device] = (
                    torch.tensor(self.params.scales, dtype=torch.float32, device=device),
                    torch.tensor(self.params.zero_points, dtype=torch.int32, device=device),
                )
        return self._arrays[device]

    def _along(self, values: torch.Tensor, axis: int) -> torch.Tensor:
        params = self.params
        if not -values.ndim <= axis < values.ndim or values.shape[axis] != len(params.scales):
            raise FailedPrecondition(
                f'tensor "{self.name}": its {len(params.scales)} scales do not fit its shape'
            )
        bounds = params.storage_min, params.storage_max
        return torch.fake_quantize_per_channel_affine(
            values, *self._on(values.device), axis % values.ndim, *bounds
        )

    def _in_blocks(self, values: torch.Tensor) -> torch.Tensor:
        """Makes each block a row. Short last blocks are padded."""
        rank, shape = values.ndim, values.shape
        blocks = [block or size for block, size in zip(self.params.block_shape, shape, strict=False)]
        counts = [-(-size // block) for size, block in zip(shape, blocks, strict=False)]
        if len(self.params.block_shape) != rank or counts != (self.params.scale_shape or counts):
            raise FailedPrecondition(f'tensor "{self.name}": its blocks do not fit the shape {list(shape)}')
        padding = [end for axis in reversed(range(rank)) for end in (0, -shape[axis] % blocks[axis])]
        padded = nn.functional.pad(values, padding)
        split = padded.reshape([size for pair in zip(counts, blocks, strict=True) for size in pair])
        rows = split.permute(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)).reshape(math.prod(counts), -1)
        done = self._along(rows, 0).reshape(counts + blocks)
        joined = done.permute([half + axis for axis in range(rank) for half in (0, rank)]).reshape(
            padded.shape
        )
        return joined[tuple(slice(size) for size in shape)].contiguous()

    def forward(self, tensor: torch.Tensor) -> torch.Tensor:
        params, values = self.params, tensor.float()
        if params.block_shape:
            values = self._in_blocks(values)
        elif params.axis is not None:
            values = self._along(values, params.axis)
        else:
            bounds = params.storage_min, params.storage_max
            values = torch.fake_quantize_per_tensor_affine(
                values, params.scales[0], params.zero_points[0], *bounds
            )
        return values.to(tensor.dtype)


class FakeQuantization:
    """In force until `remove`, or the end of its `with` block.

    model: the exact version that is applied.
    weights, activations: the parameters in use, by name. A tuple's members join when they are first seen.
    """

    def __init__(self, root: nn.Module, client: Client, model: str, names: Names | None) -> None:
        self.weights: dict[str, Params] = {}
        self.activations: dict[str, Params] = {}
        self._client = client
        self._operators: dict[str, _Operator | None] = {}
        self._parametrized: list[tuple[nn.Module, str]] = []
        weights = _weights(root)
        reply = client.resolve(model, weights.keys(), allow_missing=True)
        self.model = reply.model
        self._selection = self._select(root, names)
        operators = [self._for_weight(each, *weights[each.name]) for each in reply.tensors if not each.skip]
        if not operators and not self.activations:
            raise NotFound(f"{self.model} has parameters for none of the module's weights and activations")
        for operator in operators:
            parametrize.register_parametrization(*weights[operator.name], operator, unsafe=True)
            self._parametrized.append(weights[operator.name])
        self._hooks = Hooks(root, self._selection.modules, self._visit)

    def _select(self, root: nn.Module, names: Names | None) -> Selection:
        """By default a regex reaches what `observe` would observe, and an exact name any module."""
        if names is None:
            found = self._client.resolve(self.model, all_modules(root).keys(), allow_missing=True).tensors
            names = [*default_names(root), *(each.name for each in found if each.source != "regex")]
        selection = Selection(root, names)
        self._resolve(list(selection.stored.values()))
        return selection

    def _resolve(self, names: list[str]) -> None:
        reply = self._client.resolve(self.model, names, allow_missing=True)
        for each in reply.tensors:
            if each.scheme:
                raise FailedPrecondition(
                    f'activation "{each.name}" has a scheme; calibrate it, pin it or skip it'
                )
            self._operators[each.name] = _Operator(each.name, each.params) if each.params else None
            if each.params:
                self.activations[each.name] = each.params
        self._operators |= dict.fromkeys(reply.missing)

    def _for_weight(self, resolved: ResolvedTensor, owner: nn.Module, attribute: str) -> _Operator:
        if parametrize.is_parametrized(owner, attribute):
            raise FailedPrecondition(f'weight "{resolved.name}" is parametrized already; remove that first')
        weight: torch.Tensor = getattr(owner, attribute)
        params = resolved.params or self._client.quantize(weight, name=resolved.name, model=self.model).params
        assert params
        operator = _Operator(resolved.name, params)
        operator(weight.detach())  # a misfit fails now, while the module is untouched
        self.weights[resolved.name] = params
        return operator

    def _visit(self, point: Point, tensor: torch.Tensor) -> torch.Tensor:
        if not (found := self._selection.find(point)):
            return tensor
        if found[1] not in self._operators:
            self._resolve([found[1]])
        operator = self._operators[found[1]]
        return operator.forward(tensor) if operator else tensor

    def remove(self) -> None:
        """Gives the module its plain weights back, with any training that they have had."""
        self._hooks.remove()
        for owner, attribute in self._parametrized:
            parametrize.remove_parametrizations(owner, attribute, leave_parametrized=False)
        self._parametrized.clear()

    def __enter__(self) -> "FakeQuantization":
        return self

    def __exit__(self, *_: Any) -> None:
        self.remove()


def _weights(root: nn.Module) -> dict[str, tuple[nn.Module, str]]:
    """Each parameter's owner and attribute, by its name in a plain module's state_dict."""
    weights = {}
    for path, module in all_modules(root).items():
        attributes = [
            name for name, each in module.named_parameters(recurse=False) if each.is_floating_point()
        ]
        for attribute in [*attributes, *getattr(module, "parametrizations", ())]:
            weights[attribute if module is root else f"{path}.{attribute}"] = (module, attribute)
    return weights


def fake_quantize(
    module: nn.Module, client: Client, model: str, names: Names | None = None
) -> FakeQuantization:
    """Makes the module round the weights and activations that the model has parameters for.

    Weights are named as in `state_dict`; one with a scheme gets its scales now, from its present values.
    `names` chooses and renames activations, as for `observe`.
    """
    return FakeQuantization(unwrap(module), client, model, names)
