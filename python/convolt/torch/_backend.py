"""`torch.compile(model, backend="convolt")`, which the package's entry point names.

Each graph of Dynamo's is lowered when it is first called with some sizes, so no symbol reaches the planner.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import types
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from convolt._arrays import gpu_of, is_lazy
from convolt._core import InputError, SizeHistory
from convolt.torch._aten import first_line, make_exportable, name_of, to_aten
from convolt.torch._lowering import Histories, Lowered, lower
from convolt.torch._report import Left, Report, open_report
from convolt.torch._strides import eager_strides
from convolt.torch._subgraph import Settings

_MODES = {
    "default": False,
    "reduce-overhead": False,
    "max-autotune": True,
    "max-autotune-no-cudagraphs": True,
}
_KEPT_SIZES = 256
_MOST_NUMBERS = 8
"""How often a graph is lowered for the same sizes and other numbers, such as a time step."""


def _settings_of(mode: str | None, options: Mapping[str, Any]) -> Settings:
    if (mode or "default") not in _MODES:
        raise InputError(f"the mode {mode!r} is none of {', '.join(_MODES)}")
    for name, value in options.items():
        if name not in Settings._fields:
            raise InputError(f"the option {name!r} is none of {', '.join(Settings._fields)}")
        if not isinstance(value, bool):
            raise InputError(f"the option {name!r} is True or False, not {value!r}")
    return Settings(**{"tune": _MODES[mode or "default"], **options})


def _example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def _is_weight(node: fx.Node, example: Any) -> bool:
    """A parameter or a buffer. Other tensors that a module holds are often its state, so they are inputs."""
    source = getattr(getattr(node, "_dynamo_source", None), "base", None)
    return isinstance(example, nn.Parameter) or getattr(source, "member", None) == "_buffers"


def _is_number(node: fx.Node) -> bool:
    """Dynamo passes a float that may vary in a tensor."""
    return bool(getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)) and all(
        user.target == "item" for user in node.users
    )


def _objection_to_graph(graph: fx.Graph) -> str:
    calls = [node for node in graph.nodes if node.op.startswith("call")]
    if any(getattr(each, "grad_fn", None) for node in calls for each in tree_leaves(_example_of(node))):
        return "gradients are wanted; call the model under torch.no_grad() or torch.inference_mode()"
    names = Counter(map(name_of, calls))
    switches = [node.args[0] for node in calls if name_of(node) == "_set_grad_enabled"]
    if switches[-1:] == [not torch.is_grad_enabled()] or any(
        names[f"_enter_{mode}"] != names[f"_exit_{mode}"] for mode in ("autocast", "inference_mode")
    ):
        return "the graph leaves autograd or autocast switched"
    if any("stream" in str(node.target).lower() or "stream" in node.meta.get("custom", ()) for node in calls):
        return "the graph uses streams of its own"
    return ""


def _objection_to_tensor(tensor: Tensor) -> str:
    try:
        gpu_of(tensor.detach())
    except (InputError, ValueError) as error:
        return str(error)
    if type(tensor) not in (Tensor, nn.Parameter) or is_lazy(tensor) or tensor.is_conj():
        return "an input is a subclass of Tensor, or is lazily negated or zero"
    return ""


def _share_memory(args: Sequence[Any], changed: Sequence[int]) -> bool:
    starts = [each.untyped_storage().data_ptr() if isinstance(each, Tensor) else None for each in args]
    return any(starts.count(starts[index]) > 1 for index in changed)


def _in_plain_modes(run: Callable[..., Any]) -> Callable[..., Any]:
    """A lowered graph has its casts, and no result of it needs gradients."""
    modes: list[Callable[[], Any]] = [torch.no_grad] * torch.is_grad_enabled()
    modes += [torch._C._DisableAutocast] * torch._C._is_any_autocast_enabled()

    def wrapped(*args: Any) -> Any:
        with contextlib.ExitStack() as stack:
            for mode in modes:
                stack.enter_context(mode())
            return run(*args)

    return wrapped if modes else run


class _Compiled:
    """One graph of Dynamo's, whose guards hold all but its symbols fixed."""

    def __init__(self, module: fx.GraphModule, examples: Sequence[Any], settings: Settings) -> None:
        make_exportable(module)
        self._module = module
        self._settings = settings
        nodes = module.graph.find_nodes(op="placeholder")
        self._floats = [index for index, node in enumerate(nodes) if _is_number(node)]
        self._ints = [index for index, each in enumerate(examples) if not isinstance(each, Tensor)]
        self._tensors = sorted(set(range(len(nodes))).difference(self._floats, self._ints))
        self._weights = {index for index in self._tensors if _is_weight(nodes[index], examples[index])}
        values = {index: _example_of(nodes[index]) for index in self._tensors}
        self._varying = [
            index
            for index, value in values.items()
            if value.layout == torch.strided
            and not all(isinstance(n, int) for n in (*value.shape, *value.stride()))
        ]
        self._histories: Histories = defaultdict(SizeHistory) if self._varying else None
        self._names = [name_of(node) for node in module.graph.nodes if node.op.startswith("call")]
        self._objection = _objection_to_graph(module.graph)
        self._known: dict[tuple[Hashable, Hashable], Lowered] = {}
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        sizes = tuple([(args[index].shape, args[index].stride()) for index in self._varying])
        numbers = (*[args[index] for index in self._ints], *[args[index].item() for index in self._floats])
        lowered = self._known.get((sizes, numbers)) or self._lower_once(sizes, numbers, args)
        if forward_ad._current_level >= 0:
            lowered = self._left_whole("forward-mode gradients are on")
        elif lowered.changed and _share_memory(args, lowered.changed):
            lowered = self._left_whole("it changes an input that shares its memory with another")
        if report := open_report.get():
            report.engines += lowered.report.engines
            report.left += lowered.report.left
        return lowered.run(*args)

    def _left_whole(self, reason: str) -> Lowered:
        if any("conv" in name or "pool" in name for name in self._names):
            warnings.warn(f"convolt leaves a graph to PyTorch: {reason}", stacklevel=2)
        return Lowered(self._module.forward, Report(left=[Left(name, reason) for name in self._names]))

    def _lower_once(self, sizes: Hashable, numbers: Hashable, args: Sequence[Any]) -> Lowered:
        with self._lock:
            if (sizes, numbers) in self._known:
                return self._known[sizes, numbers]
            if sum(known == sizes for known, _ in self._known) >= _MOST_NUMBERS:
                return self._left_whole("a number differs from call to call; pass it in a tensor")
            lowered = self._known[sizes, numbers] = self._lower(args)
            if len(self._known) > _KEPT_SIZES:
                del self._known[next(iter(self._known))]
            return lowered

    def _lower(self, args: Sequence[Any]) -> Lowered:
        objections = (_objection_to_tensor(args[index]) for index in self._tensors)
        if objection := self._objection or next(filter(None, objections), ""):
            return self._left_whole(objection)
        given = list(args)
        for index in self._floats:
            given[index] = types.SimpleNamespace(item=functools.partial(float, args[index].item()))

        def with_numbers(*tensors: Tensor) -> Any:
            for index, tensor in zip(self._tensors, tensors, strict=True):
                given[index] = tensor
            return self._module.forward(*given)

        # These share no memory, whatever the first call's do.
        examples = [
            each if index in self._weights else each.new_empty_strided(each.shape, each.stride())
            for index in self._tensors
            for each in [args[index]]
        ]
        try:
            graph, strides = to_aten(with_numbers, examples), eager_strides(with_numbers, examples)
        except Exception as error:
            return self._left_whole(f"PyTorch cannot export it: {first_line(error)}")
        if any(name_of(node).startswith("as_strided") for node in graph.module.graph.nodes):
            return self._left_whole("as_strided depends on how PyTorch lays out its tensors")
        lowered = lower(
            graph, len(args), self._tensors, self._weights, strides, self._settings, self._histories
        )
        if not lowered.report.engines:
            return Lowered(self._module.forward, lowered.report)
        return lowered._replace(run=_in_plain_modes(lowered.run))


def backend(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    return _Compiled(module, examples, _settings_of(mode, options or {})).__call__
