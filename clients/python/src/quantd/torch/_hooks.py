"""Names a module's activations, and visits them as it runs."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

INPUT, OUTPUT = "<input>", "<output>"
Names = Iterable[str] | Mapping[str, str]


class Point(NamedTuple):
    """Where an activation appears."""

    module: str  # or INPUT, or OUTPUT
    call: int  # of that module, within one call of the whole
    port: str  # "" for a lone tensor, or else its place in the output, such as ":1" or ":logits"

    @property
    def name(self) -> str:
        return self.module + self.port

    @property
    def name_of_call(self) -> str:
        return f"{self.module}#{self.call}{self.port}"


Visit = Callable[[Point, torch.Tensor], torch.Tensor]


def unwrap(module: nn.Module) -> nn.Module:
    """So that names do not depend on how the module is being run."""
    return module.module if isinstance(module, nn.parallel.DistributedDataParallel) else module


def all_modules(root: nn.Module) -> dict[str, nn.Module]:
    """The root is OUTPUT. Parametrizations give weights, not activations."""
    named = root.named_modules()
    return {name or OUTPUT: each for name, each in named if "parametrizations" not in name.split(".")}


def default_names(root: nn.Module) -> list[str]:
    """The input, and each module that does work of its own. Attention never calls its one child."""
    modules = all_modules(root)
    parents = {name.rpartition(".")[0] or OUTPUT for name in modules if name != OUTPUT}
    return [INPUT] + [
        name
        for name, each in modules.items()
        if (name not in parents or isinstance(each, nn.MultiheadAttention))
        and not isinstance(each, nn.Identity)
    ]


class Selection:
    """The activations that a caller chose, and the name that the daemon has for each."""

    def __init__(self, root: nn.Module, names: Names | None) -> None:
        if isinstance(names, str):
            raise TypeError(f"names must be a list or a mapping; write [{names!r}]")
        names = default_names(root) if names is None else names
        self.stored = dict(names) if isinstance(names, Mapping) else {name: name for name in names}
        known = {INPUT, *all_modules(root)}
        self.modules = {self._module_of(name, known) for name in self.stored}

    @staticmethod
    def _module_of(name: str, known: set[str]) -> str:
        for end in range(len(name), 0, -1):
            if name[end : end + 1] in ("", "#", ":") and name[:end] in known:
                return name[:end]
        raise ValueError(f"{name!r} is not {INPUT}, {OUTPUT} or one of the module's named_modules()")

    def find(self, point: Point) -> tuple[str, str] | None:
        """The caller's name that selects the point, and the daemon's name for the point."""
        for name in (point.name_of_call, point.name):
            if name in self.stored:
                return name, self.stored[name]
        for name in (f"{point.module}#{point.call}", point.module):
            if name in self.stored:
                return name, self.stored[name] + point.port
        return None


def _visit_all(value: Any, point: Point, visit: Visit) -> Any:
    """Visits each real tensor in nested tuples, lists and dicts. Only changed containers are rebuilt."""
    if isinstance(value, torch.Tensor):
        return visit(point, value) if value.is_floating_point() else value
    if not isinstance(value, tuple | list | dict):
        return value
    replaced = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        inner = point._replace(port=f"{point.port}{'.' if point.port else ':'}{key}")
        if (visited := _visit_all(item, inner, visit)) is not item:
            replaced[key] = visited
    if not replaced:
        return value
    if isinstance(value, dict):
        value = copy.copy(value)
        for key, item in replaced.items():  # not update(), which transformers' outputs refuse
            value[key] = item
        return value
    items = [replaced.get(index, item) for index, item in enumerate(value)]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


class Hooks:
    """Until `remove`, passes the activations of these modules through `visit`."""

    def __init__(self, root: nn.Module, modules: Iterable[str], visit: Visit) -> None:
        calls: Counter[str] = Counter()
        wanted = set(modules)

        def before_root(_: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            calls.clear()
            if INPUT not in wanted or not self._handles:
                return None
            ports = [f":{index}" if index else "" for index in range(len(arguments))]
            return (
                tuple(
                    _visit_all(each, Point(INPUT, 0, port), visit)
                    for port, each in zip(ports, arguments, strict=True)
                ),
                _visit_all(keywords, Point(INPUT, 0, ""), visit),
            )

        def after(name: str) -> Callable[..., Any]:
            def hook(_: nn.Module, _arguments: object, output: Any) -> Any:
                calls[name] += 1
                # A deep copy of the module keeps its hooks after these are removed.
                return _visit_all(output, Point(name, calls[name] - 1, ""), visit) if self._handles else None

            return hook

        self._handles = [root.register_forward_pre_hook(before_root, with_kwargs=True)]
        for name, module in all_modules(root).items():
            if name in wanted:
                self._handles.append(module.register_forward_hook(after(name)))

    def remove(self) -> None:
        while self._handles:
            self._handles.pop().remove()
