"""A module as a network for the planner. Its `forward` runs on a stand-in, and no layer computes anything."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import io
import operator
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from convolt import _core
from convolt._core import InputError
from convolt._plan import Plan
from convolt.torch._recorder import Assumptions, Recorder, place_of
from convolt.torch._stand_in import stand_in


def _layer_class(module: nn.Module) -> type[nn.Module] | None:
    """The class that the catalogue knows the module by, if the module computes just what that class does."""
    own: Any = type(module)
    for base in () if "forward" in vars(module) else own.__mro__:
        name = base.__name__
        is_known = _core.layer_parameters(name) is not None and vars(nn).get(name) is base
        if is_known and all(
            getattr(base, key, None) is getattr(own, key, None) for key in ("forward", "_conv_forward")
        ):
            return base  # type: ignore[no-any-return]
    return None


def _apply_layer(
    recorder: Recorder, name: str, module: nn.Module, kind: type[nn.Module], *args: Any, **kwargs: Any
) -> Any:
    """Its arguments come from its attributes, since `repr` leaves some out."""
    arguments = {
        key: getattr(module, key)
        for key in _core.layer_parameters(kind.__name__) or ()
        if hasattr(module, key)
    }
    if "bias" in arguments and not isinstance(arguments["bias"], bool):
        arguments["bias"] = arguments["bias"] is not None
    if getattr(module, "bias_k", None) is not None:
        arguments["add_bias_kv"] = True
    try:
        layer = _core.BoundLayer(kind.__name__, recorder.typed(arguments))
        held = {key: operator.attrgetter(key)(module) for key in layer.weights}
    except (InputError, AttributeError):
        return kind.forward(module, *args, **kwargs)
    with torch._C.DisableTorchFunction():  # type: ignore[no-untyped-call]
        weights, inputs, keywords = recorder.typed((held, args, kwargs))
        twin = recorder.builder.apply(layer, name, weights, inputs, keywords, recorder.mend)
        if twin is not None:
            return recorder.placeholders(twin)
    return kind.forward(module, *args, **kwargs)


def _watch(recorder: Recorder, name: str, module: nn.Module) -> None:
    def leave(*_: Any) -> None:
        recorder.scopes.pop()

    module.register_forward_pre_hook(lambda *_: recorder.scopes.append(name), prepend=True)
    module.register_forward_hook(leave)
    if kind := _layer_class(module):
        vars(module)["forward"] = functools.partial(_apply_layer, recorder, name, module, kind)


def _outputs(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _outputs(item, f"{name}.{key}")


def _explained(error: Exception, model: nn.Module) -> InputError:
    if str(error).startswith("layer "):
        return InputError(str(error))
    place = place_of(traceback.extract_tb(error.__traceback__))
    needs_values = (
        "meta tensor" in str(error).lower()
        or "data-dependent" in str(error)
        or "data-independent" in str(error)
    )
    cause = (
        "it depends on a tensor's values"
        if needs_values
        else error
        if isinstance(error, InputError)
        else repr(error)
    )
    return InputError(f"{type(model).__name__}.forward cannot be followed at {place}: {cause}")


def _trace(
    model: nn.Module,
    names: Sequence[str],
    assumed: Assumptions,
    builder: _core.Builder,
    inputs: list[_core.Tensor],
) -> list[tuple[str, _core.Tensor]]:
    copy = stand_in(model, {})
    parameters = {name: each for name, each in copy.named_parameters() if not nn.parameter.is_lazy(each)}
    dtype = next((each.dtype for each in parameters.values() if each.is_floating_point()), torch.float32)
    recorder = Recorder(builder, dtype, assumed)
    weights = [_core.Tensor(name, each.shape, True) for name, each in parameters.items()]
    for parameter, weight in zip(parameters.values(), weights, strict=True):
        recorder.pair(parameter, weight)
    for name, module in copy.named_modules():
        _watch(recorder, name or "0" if _layer_class(module) else name, module)

    given = {
        name: recorder.placeholder(x, torch.long if name.endswith("_ids") else None)
        for name, x in zip(names, inputs, strict=True)
    }
    by_position = (
        [given.pop(name) for name in names] if list(names) == _parameters(model)[0][: len(names)] else []
    )
    # The planner follows a model several times, and with letters of its own, so what it prints would mislead.
    quiet = contextlib.redirect_stdout(io.StringIO())
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]), quiet, recorder:
            result = copy(*by_position, **given)
    except Exception as error:
        if assumed.was_refused is None:
            assumed.was_refused = type(error) in (AssertionError, ValueError)
        raise _explained(error, model) from error
    outputs = [(name, twin) for name, tensor in _outputs(result, "output") if (twin := recorder.twin(tensor))]
    if not outputs:
        raise InputError("forward gives no tensor that depends on its input")
    builder.count_idle(weights)
    if assumed.first_branch:
        builder.note(
            f"The model tests a tensor's values, first at {assumed.first_branch}. "
            "Its outputs have these shapes whether all such tests pass or fail."
        )
    return outputs


def _parameters(model: nn.Module) -> tuple[list[str], int]:
    """Those of `forward` that can be given by position, and how many of them must be."""
    parameters = inspect.signature(model.forward).parameters.values()
    plain = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return [each.name for each in plain] or ["input"], max(
        sum(each.default is each.empty for each in plain), 1
    )


def input_names(model: nn.Module, shape: Any) -> list[str]:
    """A dict of shapes names its inputs. Else they are the first parameters of `forward`."""
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError("a TorchScript module cannot be followed; plan the module that it was made from")
    names, needed = _parameters(model)
    if isinstance(shape, Mapping):
        return [name for name in names if name in shape] + [name for name in shape if name not in names]
    is_several = isinstance(shape, (list, tuple)) and any(isinstance(each, (list, tuple)) for each in shape)
    return names[: max(needed, len(shape) if is_several else 1)]


def follow(
    model: nn.Module, names: Sequence[str], plan: Callable[[_core.Network], Plan], *, mend: bool
) -> Plan:
    """A model may test its data only to check it or to take a short cut, so such tests go both ways."""
    plans = []
    for branch in (False, True):
        assumed = Assumptions(mend, branch)
        trace = functools.partial(_trace, getattr(model, "_orig_mod", model), names, assumed)
        try:
            plans.append(plan(_core.define_network(names, trace)))
        except InputError:
            if not (assumed.first_branch and assumed.was_refused) or (branch and not plans):
                raise
        if not assumed.first_branch:
            break
    if plans[0].outputs != plans[-1].outputs:
        raise InputError(
            f"{type(model).__name__}.forward cannot be followed at {assumed.first_branch}: "
            "it depends on a tensor's values"
        )
    return plans[0]
