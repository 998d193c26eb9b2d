"""`tensorscript run`."""

import argparse
import enum
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorscript as ts
from tensorscript.cli.archives import method_named
from tensorscript.cli.failures import InputError, UsageError, users_code
from tensorscript.cli.reports import json_text, output_aside
from tensorscript.cli.values import literal, read_array
from tensorscript.files import replacing
from tensorscript.ir import specs
from tensorscript.ir.marshal import is_torch_tensor, object_fields
from tensorscript.ir.schema import Signature
from tensorscript.ir.spec_json import Unresolved

SUMMARY = "call an archive on .npy files and literals"
EPILOG = """\
examples:
  tensorscript run model.tsa x.npy 0.5
  tensorscript run model.tsa '[[1, 2], [3, 4]]' steps=20 -o out.npz
  tensorscript run model.tsa --method encode -- x.npy -1e-3

In a .npz file and in JSON, a single result is named `result`. The parts of a tuple, dict or
object are named by their paths, such as `result.0` and `result.scores`.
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
        "--no-native", action="store_true", help="ignore the archive's code, and compile its IR"
    )


def execute(options: argparse.Namespace) -> int:
    if options.output and not options.output.endswith((".npz", ".npy")):
        raise UsageError("the output must be a .npz or .npy file")
    loaded = ts.load(options.archive, native=not options.no_native)
    method = method_named(loaded.methods, options.method)
    args, kwargs = _arguments(method.schema, options.arguments)
    with users_code("the program"), output_aside(options.json):
        result = method(*args, **kwargs)
    if options.output:
        _save(dict(_arrays(result, "result")), options.output)
    elif options.json:
        parts = _arrays(result, "result")
        print(json_text({name: values.tolist() for name, values in parts}))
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
    if spec == specs.TEXT:
        return text
    for option in specs.options_of(spec):
        if isinstance(option, specs.Constant) and _member_name(option.value) == text:
            return option.value
    try:
        value = read_array(text) if text.endswith(".npy") else literal(text)
    except ValueError:
        return text
    if spec == specs.FLOAT and type(value) is int:
        return literal(f"{value}.0")
    if not isinstance(spec, specs.Tensor):
        return value
    array = value if isinstance(value, np.ndarray) else _array_from(value, spec.dtype)
    return array[()] if spec.kind == "scalar" else array


def _member_name(value: Any) -> str | None:
    return value.name if isinstance(value, enum.Enum | Unresolved) else None


def _array_from(value: Any, dtype: str) -> NDArray[Any]:
    try:
        array = np.array(value, dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{value!r:.60} is not an array of {dtype}: {error}") from None
    if np.array(value).dtype.kind not in "biuf" or not (
        array.dtype.kind == "f" or np.array_equal(array, value)
    ):
        raise InputError(f"{value!r:.60} is not an array of {dtype}")
    return array


def _arrays(value: Any, path: str) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    is_number_list = isinstance(value, list) and all(type(v) in (bool, int, float) for v in value)
    is_plain = type(value) in specs.SCALARS or isinstance(value, np.ndarray | np.generic | bytes)
    if is_number_list or is_plain or is_torch_tensor(value):
        yield path, np.asarray(value)
    elif (name := _member_name(value)) is not None:
        yield path, np.asarray(name)
    elif value is not None:
        for key, item in _parts(value).items():
            yield from _arrays(item, f"{path}.{key}")


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if hasattr(value, "__iter__"):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    return object_fields(value) or {"text": str(value)}


def _save(arrays: dict[str, NDArray[Any]], path: str) -> None:
    if path.endswith(".npy") and len(arrays) != 1:
        raise InputError(f"the result has {len(arrays)} parts, so it needs a .npz file")
    with replacing(path) as file:
        if path.endswith(".npy"):
            np.save(file, next(iter(arrays.values())), allow_pickle=False)
        else:
            np.savez(file, allow_pickle=False, **arrays)
