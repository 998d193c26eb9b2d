"""Takes a sample through one of PyTorch's files, in each way that PyTorch can write it."""

import copy
import io
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from opinfo.samples import Sample, as_program

import tensorscript as ts

Program = Callable[..., Any]
# A file, and what makes a function of the sample's tensors from the module in it.
Written = tuple[io.BytesIO, Callable[[Any], Program]]


def _literal(value: Any, tensors: list[str]) -> str:
    if isinstance(value, torch.Tensor):
        tensors.append(f"t{len(tensors)}")
        return tensors[-1]
    if isinstance(value, list | tuple):
        return f"[{', '.join(_literal(item, tensors) for item in value)}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value)


def _saved(module: Any) -> io.BytesIO:
    return io.BytesIO(module.save_to_buffer())


def _scripted(name: str, sample: Sample) -> Written:
    if isinstance(sample.function, torch.nn.Module):
        file = _saved(torch.jit.script(copy.deepcopy(sample.function)))
        return file, lambda module: as_program(Sample(module, sample.args, sample.kwargs))[0]
    tensors: list[str] = []
    named = [f"{key}={_literal(value, tensors)}" for key, value in sample.kwargs.items()]
    args = [_literal(value, tensors) for value in sample.args]
    try:
        operator.attrgetter(name)(torch)
        call = f"torch.{name}({', '.join([*args, *named])})"
    except AttributeError:
        call = f"{args[0]}.{name}({', '.join([*args[1:], *named])})"
    unit = torch.jit.CompilationUnit(f"def program({', '.join(tensors)}):\n    return {call}\n")
    return _saved(unit.program), lambda module: module


def _traced(name: str, sample: Sample) -> Written:
    program, tensors = as_program(sample)
    traced = torch.jit.trace(_Holder(program), tuple(copy.deepcopy(tensors)), check_trace=False)
    return _saved(traced), lambda module: module


def _exported(name: str, sample: Sample) -> Written:
    program, tensors = as_program(sample)
    file = io.BytesIO()
    torch.export.save(torch.export.export(_Holder(program), tuple(copy.deepcopy(tensors))), file)
    return file, lambda module: module


class _Holder(torch.nn.Module):
    """Makes a layer's weights those of the module that is saved."""

    def __init__(self, program: Any) -> None:
        super().__init__()
        self.program, self.function = program, program.__globals__["function"]

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.program(*tensors)


FORMATS = {
    "pt": ([_scripted, _traced], torch.jit.load),
    "pt2": ([_exported], lambda file: torch.export.load(file).module()),
}


def through_files(
    kind: str, name: str, sample: Sample, is_right: Callable[[Program], bool]
) -> Iterator[Callable[[], Program]]:
    """What loads the sample's program from each file of this kind that PyTorch gets right."""
    writers, load = FORMATS[kind]
    for write in writers:
        try:
            file, adapt = write(name, sample)
            if not is_right(adapt(load(io.BytesIO(file.getvalue())))):
                continue
        except Exception:
            continue
        yield lambda file=file, adapt=adapt: adapt(ts.load(io.BytesIO(file.getvalue())))
