"""The OpInfo and ModuleInfo samples of the installed PyTorch, as programs."""

import copy
import itertools
import linecache
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

# Their results are uninitialised memory, or need a GPU or a sparse input.
LEFT_OUT = ("empty", "jiterator", "sparse", "resize_")
_numbers = itertools.count()


@dataclass(frozen=True)
class Sample:
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def runs(self) -> bool:
        function, args, kwargs = copy.deepcopy((self.function, self.args, self.kwargs))
        try:
            function(*args, **kwargs)
        except RuntimeError:
            return False
        return True

    def is_random(self) -> bool:
        """Whether the call draws from PyTorch's generator."""
        before = torch.get_rng_state()
        function, args, kwargs = copy.deepcopy((self.function, self.args, self.kwargs))
        function(*args, **kwargs)
        return not torch.equal(before, torch.get_rng_state())


@dataclass(frozen=True)
class Entry:
    """An operator or a layer. The title tells apart the variants that have one name."""

    title: str
    name: str
    make_samples: Callable[[], Iterable[Sample]]

    def samples(self, most: int) -> list[Sample]:
        torch.manual_seed(0)
        listed = list(self.make_samples())
        chosen = random.Random(0).sample(listed, min(most, len(listed)))
        return [sample for sample in chosen if not sample.is_random()]


def as_program(sample: Sample) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    """A function of the sample's tensors that makes its call, and those tensors."""
    scope: dict[str, Any] = {"function": copy.deepcopy(sample.function), "__name__": "sample"}
    tensors: list[torch.Tensor] = []

    def spell(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            tensors.append(value.detach())
            return f"t{len(tensors) - 1}"
        if type(value) in (list, tuple):
            items = "".join(f"{spell(item)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        scope[name := f"c{len(scope)}"] = value
        return name

    named = [f"{name}={spell(value)}" for name, value in sample.kwargs.items()]
    arguments = ", ".join([*map(spell, sample.args), *named])
    parameters = ", ".join(f"t{index}" for index in range(len(tensors)))
    source = f"def program({parameters}):\n    return function({arguments})\n"
    file = f"<sample {next(_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope)
    return scope["program"], tensors


def _operator_samples(info: Any, dtype: torch.dtype) -> Iterator[Sample]:
    for found in info.sample_inputs("cpu", dtype):
        yield Sample(info.op, (found.input, *found.args), found.kwargs)


def operators(dtype: torch.dtype) -> Iterator[Entry]:
    for info in op_db:
        # An entry that may draw random numbers wraps its operator to seed it.
        names = getattr(getattr(info.op, "__code__", None), "co_names", ())
        is_left_out = "wrapper_set_seed" in names or any(word in info.name for word in LEFT_OUT)
        if dtype in info.supported_dtypes("cpu") and not is_left_out:
            yield Entry(info.full_name, info.name, partial(_operator_samples, info, dtype))


def _layer_samples(info: Any, dtype: torch.dtype) -> Iterator[Sample]:
    for found in info.module_inputs_func(info, "cpu", dtype, requires_grad=False, training=False):
        if found.forward_input is not None:
            made, given = found.constructor_input, found.forward_input
            layer = info.module_cls(*made.args, **made.kwargs).to(dtype).eval()
            try:
                # A lazy layer makes its parameters in its first call.
                layer(*copy.deepcopy(given.args), **copy.deepcopy(given.kwargs))
            except NotImplementedError:
                continue  # PyTorch has no kernel for this dtype.
            yield Sample(layer, given.args, given.kwargs)


def layers(dtype: torch.dtype) -> Iterator[Entry]:
    for info in module_db:
        if dtype.is_floating_point or dtype in info.dtypes:
            yield Entry(info.name, info.name, partial(_layer_samples, info, dtype))
