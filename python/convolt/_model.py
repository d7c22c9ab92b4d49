"""A whole network as a callable."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from convolt import _arrays, _core
from convolt._arrays import DType, Layout
from convolt._core import InputError, MachineError

if TYPE_CHECKING:
    from torch import nn

Path = str | os.PathLike[str]
Dialect = Literal["torch", "keras"]


class _Recipe(NamedTuple):
    """All that a model is made from. Nothing in it points at a file or a GPU, so it can go to any machine."""

    name: str
    data: bytes
    external: dict[bytes, bytes]
    dialect: Dialect | None
    weights: dict[str, Any]
    dtype: DType
    layout: Layout | None
    device: str
    # A pickle that lacks these was made where every weight was accepted.
    tune: bool = False
    strict: bool = False
    outputs: tuple[str, ...] = ()
    module: nn.Module | None = None
    """In place of the data and the weights."""


def name_of(choice: object) -> str | None:
    """Anything but a name becomes a wrong name, for which the error lists the right ones."""
    return None if choice is None else str(choice)


def output_names(outputs: str | Sequence[str] | None) -> tuple[str, ...]:
    names = () if outputs is None else (outputs,) if isinstance(outputs, str) else outputs
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError(f"outputs is a name or a list of names, not {outputs!r}")
    return tuple(names)


def _range_text(size: object) -> str:
    return (
        f"{min(size[0], size[-1])}..{max(size[0], size[-1])}"
        if isinstance(size, range) and size
        else str(size)
    )


def is_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _read(recipe: _Recipe) -> tuple[_core.Network, dict[str, Any]]:
    if recipe.module is None:
        dialect = name_of(recipe.dialect)
        return _core.parse_model(
            recipe.name, recipe.data, recipe.external, dialect, recipe.outputs
        ), recipe.weights
    from convolt.torch._whole import network_of, weights_of

    return network_of(recipe.module), {name: each.numpy() for name, each in weights_of(recipe.module).items()}


class Model:
    """A network with its weights, from `convolt.load`. It plans once for each input shape.

    Threads may share it, and it pickles. No GPU is touched before the first call.
    """

    def __init__(self, recipe: _Recipe) -> None:
        self._recipe = recipe
        self._network, self._weights = _read(recipe)
        self._options = _core.options(
            str(recipe.dtype), name_of(recipe.layout), None, recipe.tune, recipe.strict
        )
        self._inputs = self._network.inputs
        self._gpus = [] if recipe.device == "auto" else [_arrays.parse_device(recipe.device)]
        self._runners: dict[int | None, _core.Runner] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type[Model], tuple[_Recipe]]:
        return Model, (self._recipe,)

    def __repr__(self) -> str:
        return f"<convolt.Model {self._recipe.name!r} in {self._recipe.dtype} on {self._recipe.device}>"

    @property
    def inputs(self) -> list[str]:
        """The inputs' names, in the order in which a call takes them."""
        return list(self._inputs)

    @property
    def device(self) -> str:
        """Where host arrays are computed on: 'cuda:N' or 'cpu'."""
        return _arrays.device_name(self._gpu_for_host_arrays())

    def __call__(self, *inputs: Any, out: Any = None, stream: object = None) -> Any:
        """Gives the output, or a tuple if there are several. See docs/python.md for kinds of arrays."""
        if len(inputs) != len(self._inputs):
            names = ", ".join(self._inputs) or "no input"
            raise InputError(f"the model takes {names}, and {len(inputs)} inputs are given")
        given = None if out is None else list(out) if isinstance(out, (list, tuple)) else [out]
        place = _arrays.place_of(inputs, given or (), stream)
        if place.stream is not None:
            outputs = self._run_in_place(place, place.stream, inputs, given)
        elif given is None:
            arrays = [_arrays.host_array(array) for array in inputs]
            runner = self._runner(self._gpu_for_host_arrays())
            outputs = [place.from_numpy(array) for array in runner.run_on_host_arrays(arrays)]
        else:
            raise InputError("out= is for tensors on a GPU")
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def compile(self, *shapes: str | Sequence[int | range]) -> None:
        """Compiles for every size in a range for each input, on the model's device, so that no call has to.

        A range is text such as '1..32,3,200..900,200..900', or a sequence of numbers and `range` objects.
        """
        texts = [each if isinstance(each, str) else ",".join(map(_range_text, each)) for each in shapes]
        if unshared := self._runner(self._gpu_for_host_arrays()).compile(texts):
            import warnings

            cause = "will still compile for each size, since their channels or constants follow it"
            warnings.warn(f"these layers {cause}: {', '.join(unshared)}", stacklevel=2)

    def _run_in_place(
        self, place: _arrays.Place, stream: int, inputs: Sequence[Any], outputs: list[Any] | None
    ) -> list[Any]:
        if self._recipe.device != "auto" and place.gpu not in self._gpus:
            raise InputError(
                f"the model is on {self.device}, and its input on {_arrays.device_name(place.gpu)}"
            )
        runner = self._runner(place.gpu)
        input_specs, output_specs = runner.ports([tuple(array.shape) for array in inputs])
        inputs = [place.fitted(array, spec) for array, spec in zip(inputs, input_specs, strict=True)]
        if outputs is None:
            outputs = [place.empty(spec) for spec in output_specs]
        runner.run([*map(place.export, inputs)], [*map(place.export, outputs)], stream, place.allocate)
        place.finish(outputs)
        return outputs

    def _gpu_for_host_arrays(self) -> int | None:
        if not self._gpus:
            try:
                _core.device_name(0)
                self._gpus = [0]
            except MachineError as error:
                import warnings

                warnings.warn(f"convolt is running on the CPU, slowly: {error}", stacklevel=3)
                self._gpus = [None]
        return self._gpus[0]

    def _runner(self, gpu: int | None) -> _core.Runner:
        with self._lock:
            if gpu not in self._runners:
                self._runners[gpu] = _core.Runner(self._network, self._weights, self._options, gpu)
            return self._runners[gpu]


def checked_path(path: Path) -> Path:
    if "\0" in os.fsdecode(path):
        raise InputError(f"the path {path!r} has a null character")
    return path


def _weight_arrays(weights: object) -> dict[str, Any]:
    if isinstance(weights, (str, os.PathLike)):
        return _core.load_weights(checked_path(weights))
    if not isinstance(weights, Mapping):
        raise InputError(f"weights are a path or a state dict, not a {type(weights).__name__}")
    arrays = {}
    for name, values in weights.items():
        if not isinstance(name, str):
            raise InputError(f"a weight's name must be a str, not {name!r}")
        try:
            arrays[name] = _arrays.host_array(values).copy()
        except InputError as error:
            raise InputError(f"weight {name!r}: {error}") from None
    return arrays


def load(
    path: Path | nn.Module,
    weights: Path | Mapping[str, Any] | None = None,
    *,
    dtype: DType = "f32",
    layout: Layout | None = None,
    device: str = "auto",
    dialect: Dialect | None = None,
    tune: bool = False,
    strict: bool = True,
    outputs: str | Sequence[str] | None = None,
) -> Model:
    """Reads an `.onnx` file, or a model's source or layer list with weights: safetensors, or a state dict.

    It also takes a PyTorch module, which it copies with its weights.

    `device` is 'cuda', 'cuda:N' or 'cpu'. With 'auto', tensors on a GPU run there, and host arrays run on the
    first GPU, or with a warning on the CPU.

    With `tune`, the first call with each input shape times kernels on the GPU and takes the fastest. With
    `strict`, it refuses weights that the network never reads.

    `outputs` cuts an ONNX model: it names the values to compute in place of the model's own outputs.
    """
    if not isinstance(path, (str, os.PathLike)):
        if not is_module(path):
            raise InputError(
                "a model is the path of an .onnx file or of a layer list, or a torch.nn.Module, "
                f"not a {type(path).__name__}"
            )
        if weights is not None or dialect is not None or outputs is not None:
            raise InputError("a module takes no weights, dialect or outputs; load its state dict into it")
        from convolt.torch._whole import snapshot

        module = snapshot(path)
        return Model(
            _Recipe(
                type(module).__name__,
                b"",
                {},
                None,
                {},
                dtype,
                layout,
                str(device),
                bool(tune),
                module=module,
            )
        )
    data, external = _core.read_model(checked_path(path))
    arrays = {} if weights is None else _weight_arrays(weights)
    return Model(
        _Recipe(
            os.fspath(path),
            data,
            external,
            dialect,
            arrays,
            dtype,
            layout,
            str(device),
            bool(tune),
            bool(strict),
            output_names(outputs),
        )
    )
