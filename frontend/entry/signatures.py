"""The parameters of a program, typed by examples, annotations and `dynamic=`."""

import enum
import inspect
import numbers
import types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.entry.call_forms import (
    forward_of,
    has_many_options,
    home_of,
    names_looked_up,
    shows_its_form,
)
from tensorscript.frontend.syntax.source.type_comments import type_hints
from tensorscript.ir.errors import ArgumentError, SourcePlace
from tensorscript.ir.objects.futures import futures_in
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.annotations import signature_of
from tensorscript.ir.signature.class_refs import DICT, SET, TUPLE, find_imported
from tensorscript.ir.signature.examples import Examples, calls_of
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal, Mismatch
from tensorscript.ir.signature.schema import Parameter, bind_arguments
from tensorscript.ir.signature.specs import Spec

_UNIONS = (typing.Union, types.UnionType)
Call = tuple[Sequence[object], dict[str, object]]
Dynamic = Mapping[str, Mapping[int, str] | Sequence[int]]


def require_program(program: object) -> None:
    if not callable(program):
        raise ArgumentError(
            f"the program must be a function or a module, not {type(program).__name__}"
        )


def entry_function(program: object) -> Callable[..., object]:
    """The function whose parameters a call of the program fills."""
    require_program(program)
    function = forward_of(program)
    assert callable(function)
    return function


def program_name(program: object) -> str:
    return getattr(program, "__name__", type(program).__name__)


def definition_place(program: object) -> list[SourcePlace]:
    function = inspect.unwrap(entry_function(program))
    code = getattr(function if inspect.isroutine(function) else function.__call__, "__code__", None)
    return [SourcePlace(code.co_filename, code.co_firstlineno, 0, code.co_name)] if code else []


def python_signature(program: object, calls: Sequence[Call]) -> inspect.Signature:
    """The signature of the function under any decorators, unless they change the arguments."""
    function = entry_function(program)
    try:
        found = signature_of(function)
    except ValueError:
        return inspect.signature(lambda *args, **kwargs: None)
    try:
        for args, kwargs in calls:
            found.bind(*args, **kwargs)
    except TypeError:
        return signature_of(function, follow_wrapped=False)
    return found


def _keeps_defaults(program: object) -> bool:
    """Whether it is compiled only as the examples use it, whatever its annotations admit."""
    is_packaged = installed.is_packaged(home_of(program))
    return is_packaged and (has_many_options(program) or shows_its_form(program))


def _is_narrow(program: object, is_asked: bool) -> bool:
    return _keeps_defaults(program) or (is_asked and installed.is_packaged(home_of(program)))


def _as_called(name: str, signature: inspect.Signature, calls: Sequence[Call]) -> inspect.Signature:
    """A signature that takes only calls of this form, and hands each argument on as it came."""
    for call in calls:
        bind_arguments(name, signature, *call)
    forms = {(len(args), tuple(kwargs)) for args, kwargs in calls}
    if len(forms) > 1:
        raise ArgumentError(
            f"a decorator or hook of {name}() looks at how it is called, so the examples must "
            "all pass the same number of arguments, and the same keywords in the same order"
        )
    ((count, keywords),) = forms
    kinds, named = inspect.Parameter, list(signature.parameters.values())
    positional = [it.name for it in named if it.kind < kinds.VAR_POSITIONAL][:count]
    found = [kinds(it, kinds.POSITIONAL_ONLY) for it in positional]
    if count > len(positional):
        found += [it for it in named if it.kind is kinds.VAR_POSITIONAL]
    if keywords:
        # As one dict, they keep their order.
        rest = (it.name for it in named if it.kind is kinds.VAR_KEYWORD)
        found.append(kinds(next(rest, "keywords"), kinds.VAR_KEYWORD))
    return inspect.Signature(found)


def _with_forms_kept(
    signature: inspect.Signature, calls: Sequence[Call], looked_up: Collection[str]
) -> inspect.Signature | None:
    """A signature that takes each of these parameters by keyword, or not at all, as the calls do.

    There is none if they pass one by position, or only sometimes.
    """
    kinds, count = inspect.Parameter, max((len(args) for args, _ in calls), default=0)
    named = list(signature.parameters.values())
    kept, has_keywords = named[:count], any(kwargs for _, kwargs in calls)
    if any(it.name in looked_up for it in kept):
        return None
    for parameter in named[count:]:
        has_keywords |= parameter.name in looked_up
        if has_keywords and parameter.kind < kinds.KEYWORD_ONLY:
            if parameter.kind is not kinds.POSITIONAL_OR_KEYWORD:
                return None
            parameter = parameter.replace(kind=kinds.KEYWORD_ONLY)
        is_passed = {parameter.name in kwargs for _, kwargs in calls}
        if parameter.name not in looked_up or parameter.kind is kinds.VAR_KEYWORD:
            kept.append(parameter)
        elif is_passed == {True}:
            kept.append(parameter.replace(default=kinds.empty))
        elif True in is_passed or parameter.default is kinds.empty:
            return None
    return signature.replace(parameters=kept)


def omitted(parameters: Sequence[Parameter]) -> set[str]:
    """The parameters that a call leaves out, since they only ever have their defaults."""
    fixed = {it.name for it in parameters if it.spec == specs.Constant(it.default)}
    found = {it.name for it in parameters if it.kind == "KEYWORD_ONLY"} & fixed
    for it in reversed(parameters):
        if it.kind.startswith("POSITIONAL") and it.name in fixed:
            found.add(it.name)
        elif "POSITIONAL" in it.kind and it.spec != specs.Tuple(()):
            break
    return found


def parameters_for(
    program: object, calls: Sequence[Call], *, is_narrow: bool = False
) -> list[Parameter]:
    """Each parameter with the narrowest spec that holds its value in every call.

    With `is_narrow`, a package's option that no call passes is a constant.
    """
    is_narrow = _is_narrow(program, is_narrow)
    signature, name = python_signature(program, calls), program_name(program)
    if shows_its_form(program):
        looked_up = names_looked_up(program, signature.parameters)
        kept = None if looked_up is None else _with_forms_kept(signature, calls, looked_up)
        signature = _as_called(name, signature, calls) if kept is None else kept
    rows = [bind_arguments(name, signature, *call) for call in calls]
    parameters, unused = [], set(signature.parameters)
    for args, kwargs in calls:
        unused -= signature.bind(*args, **kwargs).arguments.keys()
    for parameter, values in zip(
        signature.parameters.values(), zip(*rows, strict=True), strict=True
    ):
        spec = specs.join_all(map(spec_of, values))
        if is_narrow and parameter.name in unused and type(parameter.default) in specs.LITERALS:
            spec = specs.Constant(parameter.default)
        is_options = parameter.name in unused and type(parameter.default) is dict
        is_options &= installed.is_packaged(home_of(program))
        if (parameter.kind is parameter.VAR_KEYWORD or is_options) and not any(values):
            spec = specs.Record(DICT, "dict", (), ())
        kind, tracked = parameter.kind.name, max(map(requires_grad_of, values))
        parameters.append(Parameter(parameter.name, spec, kind, parameter.default, tracked))
    return parameters


def requires_grad_of(value: object) -> tuple[bool, ...]:
    """For each leaf that holds PyTorch's tensors, whether they require gradients, if any does."""
    spec, marshal = spec_of(value), Marshal()
    if not any(map(_is_of_torch, spec.leaves)):
        return ()
    try:
        leaves = zip(spec.leaves, marshal.flatten(spec, value), strict=True)
    except Mismatch:
        return ()
    held = (marshal.tensors_in(it) for leaf, it in leaves if _is_of_torch(leaf))
    found = tuple(any(it.requires_grad for it in tensors) for tensors in held)
    return found if any(found) else ()


def _is_of_torch(leaf: Spec) -> bool:
    return any(isinstance(it, specs.Tensor) and it.kind == "torch" for it in specs.walk(leaf))


def annotation_spec(annotation: object, tensor: Spec | None = None) -> Spec | None:
    """What an annotation admits, where it says enough. `tensor` stands for any tensor."""
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is None or annotation is types.NoneType:
        return specs.NONE
    if (
        annotation is np.ndarray
        or origin is np.ndarray
        or annotation is find_imported("torch:Tensor")
    ):
        return tensor
    if isinstance(annotation, enum.EnumType):
        return specs.join_all(map(specs.Constant, annotation))
    if annotation in (numbers.Number, numbers.Real):
        return specs.join(specs.INT, specs.FLOAT)
    if origin is None:
        return specs.SCALARS.get(annotation) if isinstance(annotation, type) else None
    parts = [annotation_spec(member, tensor) for member in members if member is not ...]
    known = [part for part in parts if part is not None]
    if origin in _UNIONS:
        return specs.join_all(known) if known else None
    if not parts or len(known) < len(parts):
        return None
    if origin is tuple:
        return specs.List(known[0], TUPLE) if ... in members else specs.Tuple(tuple(known))
    if origin is list:
        return specs.List(known[0])
    if origin is set:
        return specs.Dict(known[0], specs.NONE, SET)
    return specs.Dict(known[0], known[1]) if origin is dict and len(known) == 2 else None


def _widen(spec: Spec, annotation: object) -> Spec:
    admitted = annotation_spec(annotation)
    if admitted is None:
        return spec
    if isinstance(admitted, specs.Union) or typing.get_origin(annotation) in _UNIONS:
        # An optional list takes the item type of its examples, where it has any.
        extra = [
            o for o in specs.options_of(admitted) if not isinstance(o, specs.Mutable | specs.Tuple)
        ]
        spec = specs.join_all([spec, *extra])
    elif admitted == specs.FLOAT and spec == specs.INT:
        return specs.join(spec, admitted)
    empty = [
        o
        for o in specs.options_of(spec)
        if specs.NEVER in (getattr(o, "item", 0), getattr(o, "key", 0))
    ]
    return specs.join(spec, admitted) if empty or spec == specs.NONE else spec


def _hints(program: object) -> dict[str, object]:
    function = entry_function(program)
    return type_hints(function if inspect.isroutine(function) else type(function).__call__)


def from_annotations(program: object) -> list[Parameter] | None:
    """The parameters, if annotations and defaults give each a full type. A tensor's do not."""
    if shows_its_form(program):
        return None
    hints, parameters = _hints(program), []
    for name, parameter in python_signature(program, []).parameters.items():
        members = typing.get_args(hints.get(name))
        is_whole = name in hints and all(m is ... or annotation_spec(m) for m in members)
        spec = annotation_spec(hints[name]) if is_whole else None
        if name not in hints and parameter.default is not parameter.empty:
            spec = spec_of(parameter.default)
        if spec is None or parameter.kind.name.startswith("VAR"):
            return None
        parameters.append(Parameter(name, spec, parameter.kind.name, parameter.default))
    return parameters


def with_annotations(program: object, parameters: Sequence[Parameter]) -> list[Parameter]:
    hints = {} if _keeps_defaults(program) else _hints(program)
    return [
        replace(p, spec=_widen(p.spec, hints[p.name]))
        if p.name in hints and not p.kind.startswith("VAR")
        else p
        for p in parameters
    ]


def from_examples(
    program: object, examples: Examples, *, is_narrow: bool = False
) -> list[Parameter]:
    calls = [(it.args, it.kwargs) for it in calls_of(examples)]
    if not all(future.done() for future in futures_in(calls)):
        raise ArgumentError(
            "a future among the examples must be done, since its value gives its type"
        )
    parameters = parameters_for(program, calls, is_narrow=is_narrow)
    return parameters if _is_narrow(program, is_narrow) else with_annotations(program, parameters)


def with_dynamic(parameters: Sequence[Parameter], dynamic: Dynamic) -> list[Parameter]:
    return [
        replace(p, spec=_named(p.name, p.spec, dynamic[p.name])) if p.name in dynamic else p
        for p in parameters
    ]


def _named(parameter: str, spec: Spec, axes: Mapping[int, str] | Sequence[int]) -> Spec:
    if not any(isinstance(part, specs.Tensor) for part in specs.walk(spec)):
        raise ArgumentError(f"dynamic= names '{parameter}', which is {spec} and not a tensor")
    labels = dict(axes) if isinstance(axes, Mapping) else dict.fromkeys(axes)

    def visit(found: Spec) -> Spec:
        match found:
            case specs.Tensor():
                dims = list(found.dims)
                for axis, label in labels.items():
                    if not isinstance(axis, int) or not -len(dims) <= axis < len(dims):
                        raise ArgumentError(
                            f"dynamic= names axis {axis} of '{parameter}', which is {found}"
                        )
                    dims[axis] = None if label is None else str(label).lstrip("%")
                return replace(found, dims=tuple(dims))
            case specs.Union():
                return specs.Union(tuple(map(visit, found.options)))
            case specs.Tuple():
                return replace(found, items=tuple(map(visit, found.items)))
            case specs.Record():
                return replace(found, fields=tuple(map(visit, found.fields)))
            case specs.List() | specs.Cell():
                return replace(found, item=visit(found.item))
        return found

    return visit(spec)
