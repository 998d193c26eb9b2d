"""`tensorscript run`."""

import argparse
import copy
import enum
import inspect
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorscript as ts
from tensorscript.archive.container import is_pytorch_program
from tensorscript.cli.archives import method_named
from tensorscript.cli.failures import InputError, UsageError, require_new_output, users_code
from tensorscript.cli.reports import json_text, output_aside
from tensorscript.cli.values import literal, names_array, read_array
from tensorscript.files import replacing
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import TUPLE
from tensorscript.ir.signature.marshal import Marshal, Mismatch, is_torch_tensor, object_fields
from tensorscript.ir.signature.schema import Signature
from tensorscript.ir.signature.spec_json import Unresolved
from tensorscript.ir.signature.torch_arrays import array_of

SUMMARY = "call an archive on .npy files and literals"
EPILOG = """\
examples:
  tensorscript run model.tsa x.npy 0.5
  tensorscript run model.tsa '[[1, 2], [3, 4]]' steps=20 -o out.npz
  tensorscript run model.tsa --method encode -- x.npy -1e-3

In a .npz file and in JSON, a single result is named `result`. The parts of a tuple, dict or
object are named by their paths, such as `result.0` and `result.scores`. A generator's items are
printed as they come, and saved as a list.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", metavar="ARCHIVE")
    parser.add_argument(
        "arguments",
        nargs="*",
        metavar="ARGUMENT",
        help="a .npy file or a Python literal, after NAME= for a keyword argument",
    )
    results = parser.add_mutually_exclusive_group()
    results.add_argument("-o", "--output", metavar="FILE", help="save to a .npz or .npy file")
    results.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--method", metavar="NAME", help="call this method")
    parser.add_argument(
        "--no-native", action="store_true", help="ignore the archive's code, and distrust its IR"
    )


def execute(options: argparse.Namespace) -> int:
    if options.output and not options.output.lower().endswith((".npz", ".npy")):
        raise UsageError("the output must be a .npz or .npy file")
    after_names = (text.partition("=")[2] for text in options.arguments)
    require_new_output(options.output, [options.archive, *options.arguments, *after_names])
    if is_pytorch_program(options.archive):
        raise InputError(f"{options.archive} is PyTorch's: make an archive of it with `compile`")
    loaded = ts.load(options.archive, native=not options.no_native)
    method = method_named(loaded.methods, options.method)
    args, kwargs = _arguments(method.schema, options.arguments)
    with users_code("the program"), output_aside(options.json):
        result = method(*args, **kwargs)
        if inspect.isgenerator(result) and (options.output or options.json):
            result = [copy.deepcopy(item) for item in result]
        elif inspect.isgenerator(result):
            for item in result:
                print(item, flush=True)
            return 0
    if options.output:
        named = _named_parts(result).items()
        _save({name: np.asarray(it) for name, it in named if it is not None}, options.output)
    elif options.json:
        parts = _named_parts(result).items()
        print(json_text({name: it.tolist() if hasattr(it, "dtype") else it for name, it in parts}))
    else:
        print(result)
    return 0


def _arguments(schema: Signature, texts: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    by_name = {parameter.name: parameter.spec for parameter in schema.parameters}
    in_order = iter(by_name.values())
    args, kwargs = [], {}
    for text in texts:
        name, equals, rest = text.partition("=")
        if equals and name in by_name:
            kwargs[name] = _value(rest, by_name[name])
        else:
            args.append(_value(text, next(in_order, specs.NEVER)))
    return args, kwargs


def _value(text: str, spec: specs.Spec) -> Any:
    """Text has no types, so the parameter's type settles what it could mean."""
    options = specs.options_of(spec)
    names = [_member_name(it.value) for it in options if isinstance(it, specs.Constant)]
    if spec == specs.TEXT or text in names:
        return _typed(text, spec)
    try:
        value = read_array(text) if names_array(text) else literal(text)
    except ValueError:
        value = text
    typed = _typed(value, spec)
    return text if specs.TEXT in options and not _fits(typed, spec) else typed


def _typed(value: Any, spec: specs.Spec) -> Any:
    """The value as one of this type. If it cannot be, it is left for the call to refuse."""
    spec = specs.content_of(spec)
    if isinstance(spec, specs.Union):
        return _as_an_option(value, spec)
    if (tensor := specs.as_one_tensor(spec)) is not None:
        array = value if isinstance(value, np.ndarray) else _array_from(value, tensor.dtype)
        return array[()] if tensor.kind == "scalar" else array
    match spec, value:
        case specs.Constant(), str() if _member_name(spec.value) == value:
            return spec.value
        case specs.Number(name="float"), int() if type(value) is int:
            return float(str(value))  # too large an int becomes infinity, as its digits would
        case specs.Complex(), int() | float():
            return complex(_typed(value, specs.FLOAT))
        case specs.List(), list() | tuple():
            items = [_typed(item, spec.item) for item in value]
            return tuple(items) if spec.cls == TUPLE else items
        case specs.Tuple(), list() | tuple() if len(value) == len(spec.items):
            return tuple(map(_typed, value, spec.items))
        case specs.Record(container="list"), list() | tuple() if len(value) == len(spec.fields):
            return list(map(_typed, value, spec.fields))
        case specs.Record(container="dict"), dict():
            fields = dict(zip(spec.keys, spec.fields, strict=True))
            return {key: _typed(item, fields.get(key, specs.NEVER)) for key, item in value.items()}
        case specs.Dict(), dict():
            return {_typed(k, spec.key): _typed(item, spec.value) for k, item in value.items()}
        case specs.Dict(), set():
            return {_typed(key, spec.key) for key in value}
    return value


def _as_an_option(value: Any, spec: specs.Union) -> Any:
    """The value as it is written if that fits, and else as the first option that it can be."""
    readings = [value]
    for option in spec.options:
        with suppress(InputError):
            readings.append(_typed(value, option))
    return next((reading for reading in readings if _fits(reading, spec)), value)


def _fits(value: Any, spec: specs.Spec) -> bool:
    try:
        Marshal(arrays_for_tensors=True).flatten(spec, value)
    except Mismatch:
        return False
    return True


def _member_name(value: Any) -> str | None:
    return value.name if isinstance(value, enum.Enum | Unresolved) else None


def _array_from(value: Any, dtype: str) -> NDArray[Any]:
    try:
        array = np.array(value, dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{value!r:.60} is not an array of {dtype}: {error}") from None
    if np.array(value).dtype.kind not in "biufc" or not (
        array.dtype.kind in "fc" or np.array_equal(array, value)
    ):
        raise InputError(f"{value!r:.60} is not an array of {dtype}")
    return array


def _named_parts(result: Any) -> dict[str, Any]:
    """Of the parts whose paths are spelled alike, the second has "#2" after its name."""
    parts, named = list(_plain_parts(result, "result")), {}
    paths = {path for path, _ in parts}
    for path, values in parts:
        numbered = (f"{path}#{number}" for number in itertools.count(2))
        free = (name for name in numbered if name not in named and name not in paths)
        named[next(free) if path in named else path] = values
    return named


def _plain_parts(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each array, number, string, list of numbers and None, with its path."""
    if is_torch_tensor(value):
        value = array_of(value)
    if isinstance(value, np.ndarray) and value.dtype.name == "bfloat16":
        value = value.astype("float32")
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    is_number_list = isinstance(value, list) and all(type(v) in (bool, int, float) for v in value)
    is_plain = type(value) in specs.SCALARS or isinstance(value, np.ndarray | np.generic | bytes)
    if is_number_list or is_plain or value is None:
        yield path, value
    elif (name := _member_name(value)) is not None:
        yield path, name
    else:
        for key, item in _parts(value).items():
            # A zip file ends a name at a null character.
            yield from _plain_parts(item, f"{path}.{key}".replace("\0", "\\0"))


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if hasattr(value, "__iter__"):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    return object_fields(value) or {"text": str(value)}


def _save(arrays: dict[str, NDArray[Any]], path: str) -> None:
    if names_array(path) and len(arrays) != 1:
        raise InputError(f"the result has {len(arrays)} parts, so it needs a .npz file")
    with replacing(path) as file:
        if names_array(path):
            np.save(file, next(iter(arrays.values())), allow_pickle=False)
        else:
            np.savez(file, allow_pickle=False, **arrays)
