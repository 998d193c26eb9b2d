"""Finds the program that a command names, and its examples."""

import argparse
import importlib
import importlib.util
import inspect
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import tensorscript as ts
from tensorscript.archive.container import is_pytorch_program
from tensorscript.cli.failures import InputError, UsageError, users_code
from tensorscript.cli.values import ArrayType, Input, as_tensor, split_library
from tensorscript.driver.precision import PRECISIONS
from tensorscript.frontend.importers.records import recorded_examples
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.signature.annotations import signature_of
from tensorscript.ir.signature.examples import Example, calls_of
from tensorscript.ir.signature.inference import is_module

HELP = """\
PROGRAM is file.py:name or package.module:name. A class is called with no arguments, and so is
a name that ends in (). A module made that way is put in evaluation mode. PROGRAM may also be
a file from torch.jit.save or torch.export.save. The second kind needs no --input.

An --input is a type, a .npy file or a Python literal. In float32[n,4], n is dynamic, and one
size wherever it is written; ? is dynamic and independent; n=500 also sets the size of the sample.
The prefix torch: or numpy: chooses between a tensor and an array.
"""


@dataclass(frozen=True)
class Subject:
    """The program that a command works on, with its examples and the module that defines it."""

    program: Any
    examples: list[Example]
    module: ModuleType
    dynamic: dict[str, dict[int, str]] | None = None


def configure(parser: argparse.ArgumentParser, *, archives: bool) -> None:
    alternative = ", or an archive" if archives else ""
    parser.add_argument(
        "program", metavar="PROGRAM", help=f"file.py:name, model.pt, model.pt2{alternative}"
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--examples",
        metavar="NAME",
        help="a list of argument tuples, or a function that gives one: a name, or file.py:name",
    )
    source.add_argument(
        "--input", action="append", default=[], help="one for each argument, in order"
    )


def configure_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--precision", choices=PRECISIONS, help="round the weights to this")
    parser.add_argument(
        "--keep-float32",
        action="append",
        default=[],
        metavar="LAYER",
        help="do not round this layer or weight; * is a wildcard; may be repeated",
    )


def precision_of(options: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments for the options of `configure_precision`."""
    if options.keep_float32 and not options.precision:
        raise UsageError("--keep-float32 is for --precision")
    return {"precision": options.precision, "keep_float32": options.keep_float32}


def names_archive(options: argparse.Namespace) -> bool:
    text = options.program
    if is_pytorch_program(text):
        return False
    is_archive = text.lower().endswith(".tsa") or (
        Path(text).is_file() and not text.endswith(".py")
    )
    if is_archive and (options.examples or options.input):
        raise UsageError("an archive has its own signatures: give no --examples or --input")
    return bool(is_archive)


def input_files(options: argparse.Namespace) -> list[str]:
    """The texts among a command's options that may name an input file."""
    arrays = [split_library(text)[1] for text in options.input]
    places = [text.rpartition(":")[0] for text in (options.program, options.examples or "")]
    return [options.program, *places, *arrays]


def subject_of(
    options: argparse.Namespace, *, needs_examples: bool = True, method: str | None = None
) -> Subject:
    """The program that the options name, or its `method`."""
    inputs = [Input.parse(text) for text in options.input]
    module, program = _named(options.program)
    if method is not None:
        if not callable(getattr(program, method, None)):
            raise InputError(f"{options.program} has no method {method!r}")
        program = getattr(program, method)
    if not inputs and not options.examples and (recorded := recorded_examples(program)):
        return Subject(program, calls_of(recorded), module)
    if options.examples:
        return Subject(program, examples_in(module, options.examples), module)
    if not inputs and not needs_examples:
        return Subject(program, [], module)
    if not callable(program):
        raise InputError(f"{options.program} is a {type(program).__name__}, which is not callable")
    return _from_inputs(program, inputs, module)


def _named(text: str) -> tuple[ModuleType, Any]:
    if is_pytorch_program(text) or text.endswith((".pt", ".pt2", ".pth")):
        program = getattr(ts.load(text), "__tensorscript_program__", None)
        if program is not None:
            module = ModuleType(text)
            module.__file__ = text
            return module, program
    place, _, name = text.rpartition(":")
    if not place or not name:
        raise UsageError(f"{text!r} is not file.py:name or package.module:name")
    module = _imported(place)
    return module, _program_in(module, name)


def _imported(place: str) -> ModuleType:
    if not place.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        with users_code(f"importing {place}"):
            return importlib.import_module(place)
    path = Path(place).resolve(strict=True)
    sys.path.insert(0, str(path.parent))
    # The file's own name lets a loaded archive find its classes, unless that name is taken.
    name = path.stem if path.stem not in sys.modules else f"_program_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with users_code(f"importing {place}", str(path)):
        spec.loader.exec_module(module)
    return module


def _attribute(module: ModuleType, name: str) -> Any:
    found = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise InputError(f"{module.__file__ or module.__name__} defines no {name!r}")
        found = getattr(found, part)
    return found


def _program_in(module: ModuleType, name: str) -> Any:
    found = _attribute(module, name.removesuffix("()"))
    if not (name.endswith("()") or isinstance(found, type)):
        return found
    with users_code(f"{name.removesuffix('()')}()", module.__file__):
        made = found()
    return made.eval() if is_module(made) else made


def examples_in(module: ModuleType, name: str) -> list[Example]:
    place, _, name = name.rpartition(":")
    module = _imported(place) if place else module
    found = _attribute(module, name)
    if callable(found):
        with users_code(f"{name}()", module.__file__):
            found = found()
    try:
        return calls_of(found)
    except ArgumentError as error:
        raise InputError(f"{name}: {error}") from None


def _from_inputs(program: Any, inputs: list[Input], module: ModuleType) -> Subject:
    """Two examples, whose dynamic dimensions differ."""
    parameters = _parameters_for(program, len(inputs))
    sizes = {name: size for given in inputs for name, size in given.given_sizes.items()}
    columns, dynamic = [], {}
    for position, (parameter, given) in enumerate(zip(parameters, inputs, strict=True)):
        column = [given.value, given.value]
        if isinstance(given.value, ArrayType):
            column = [given.value.sample(sizes, growth, position) for growth in (0, 1)]
            if given.value.names and parameter.kind != parameter.VAR_POSITIONAL:
                dynamic[parameter.name] = given.value.names
        if isinstance(column[0], np.ndarray):
            library = given.library or _library_of(parameter, program, module)
            column = [as_tensor(v.copy()) if library == "torch" else v.copy() for v in column]
        columns.append(column)
    examples = calls_of(list(zip(*columns, strict=True)) or [()])
    return Subject(program, examples, module, dynamic or None)


def _parameters_for(program: Any, count: int) -> list[inspect.Parameter]:
    """The parameter that takes each of `count` positional arguments."""
    try:
        signature = signature_of(program.forward if is_module(program) else program)
    except ValueError:
        raise InputError(f"{program!r} has no signature: give --examples") from None
    try:
        signature.bind(*range(count))
    except TypeError as error:
        raise UsageError(
            f"the program takes {signature}, but with {count} --input: {error}. "
            "Give --examples, or one --input for each argument."
        ) from None
    kinds = inspect.Parameter
    positional = [p for p in signature.parameters.values() if p.kind <= kinds.VAR_POSITIONAL]
    return [positional[min(position, len(positional) - 1)] for position in range(count)]


def _library_of(parameter: inspect.Parameter, program: Any, module: ModuleType) -> str:
    """By the annotation, or else by whether the program's file uses PyTorch."""
    annotation = str(parameter.annotation).lower()
    if "ndarray" in annotation:
        return "numpy"
    if "tensor" in annotation or is_module(program):
        return "torch"
    homes = (inspect.getmodule(value) for value in list(vars(module).values()))
    uses_torch = any(home and home.__name__.partition(".")[0] == "torch" for home in homes)
    return "torch" if uses_torch else "numpy"
