"""The types that Numba infers for a function's variables, which count paths that never run.

Numba gives a variable the widest type of all that reach it. The evaluator rules paths out and
unrolls loops, so its value may be narrower, and is then cast where it is read. Inference is slow,
so Numba is asked only about a number that could be wider, at a place where paths meet.
"""

import ast
import dis
import functools
import itertools
import re
import types
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.core import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonTypeInference

from tensorscript.frontend.core.joins.value_specs import Describer
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.values import Value
from tensorscript.frontend.lib.numba.scalar_types import (
    cast,
    dtype_in_numba,
    element_dtype,
    is_scalar,
    options_of,
    type_of,
    typing_context,
)
from tensorscript.frontend.staging.numbers import is_int
from tensorscript.frontend.syntax.source.scopes import Function, parameter_names
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects.typed_containers import CONTENTS
from tensorscript.ir.signature import specs, structured_results

_types: Any = numba.types
_core: Any = numba.core
_typeof: Any = numba.typeof
_SCOPES = ast.FunctionDef | ast.Lambda
# For each expression, the lines of its statement and the function that it is in.
_Places = dict[ast.AST, tuple[range, Function]]
_OF_COUNTERS = ast.Add | ast.Sub | ast.Mult | ast.FloorDiv | ast.Mod


def _joined(options: Sequence[Any]) -> Any:
    """The one type of all these. An empty container is taken to hold floats."""
    found = typing_context().unify_types(*options) if options else _types.float64
    return found or _types.pyobject


def _type_of_spec(spec: specs.Spec) -> Any:
    """Numba's type, as far as the types of a function's numbers can depend on it."""
    match spec:
        case specs.Never():
            return _types.float64
        case specs.Constant(value):
            return _typeof(value)
        case specs.Number() | specs.Complex():
            return numba.from_dtype(np.dtype(getattr(spec, "name", "complex")))
        case specs.Text():
            return _types.unicode_type
        case specs.Tensor(kind, dtype, dims):
            element = numba.from_dtype(np.dtype(dtype))
            return _types.Array(element, len(dims), "C") if kind == "array" else element
        case specs.Tuple(items) if (of_fields := structured_results.dtype_of(spec)) is not None:
            first = next(it for it in spec.leaves if isinstance(it, specs.Tensor))
            record, rank = numba.from_dtype(of_fields), len(first.dims) - of_fields[0].ndim
            return _types.Array(record, rank, "C") if rank else record
        case specs.Tuple(items):
            cls = spec.cls.resolve() if spec.names else None
            return _types.BaseTuple.from_types([*map(_type_of_spec, items)], cls)
        case specs.Record(container="list") | specs.List():
            return _types.List(_joined([*map(_type_of_spec, specs.members(spec))]))
        case specs.Record(container="object", keys=keys) if CONTENTS in keys:
            return _type_of_spec(spec.fields[keys.index(CONTENTS)])
        case specs.Record(container="dict", keys=keys, fields=fields):
            parts = map(_typeof, keys), map(_type_of_spec, fields)
            return _types.DictType(*(_joined([*it]) for it in parts))
        case specs.Dict():
            return _types.DictType(_type_of_spec(spec.key), _type_of_spec(spec.value))
        case specs.Union(options):
            return _joined([*map(_type_of_spec, options)])
    raise TypeError(f"Numba has no type for {spec}")


def _argument_type(value: Value) -> Any:
    if (found := type_of(value, "C")) is not None:
        return found
    try:
        value = heap.resolve(value)
        return _typeof(value) if callable(value) else _type_of_spec(Describer().describe(value))
    except (ValueError, TypeError, AssertionError, CompileError, numba.NumbaError):
        return None


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _SCOPES):
            yield child
            yield from _own_nodes(child)


def _has_returns(function: Function) -> bool:
    """Whether several paths may give its result."""
    return sum(isinstance(it, ast.Return | ast.IfExp) for it in _own_nodes(function)) > 1


def _counts(node: ast.AST | None, name: str) -> bool:
    """Whether it is plainly an int if this variable is."""
    match node:
        case ast.BinOp(left, op, right) if isinstance(op, _OF_COUNTERS):
            return _counts(left, name) and _counts(right, name)
        case ast.UnaryOp(ast.USub(), operand):
            return _counts(operand, name)
        case ast.Call(ast.Name("len" | "range" | "prange")) | ast.Constant(int()):
            return True
    return isinstance(node, ast.Name) and node.id == name


@functools.lru_cache(maxsize=256)
def _meeting_places(function: Function, outer: frozenset[str] = frozenset()) -> _Places:
    """The expressions that several paths may give a value, as they may these outer variables."""
    nodes = [*_own_nodes(function)]
    given: dict[ast.AST, ast.AST] = {}
    for node in nodes:
        if isinstance(node, ast.Assign):
            given.update(dict.fromkeys(node.targets, node.value))
        elif isinstance(node, ast.For):
            given[node.target] = node.iter
        elif isinstance(node, ast.AugAssign):
            given[node.target] = ast.BinOp(node.target, node.op, node.value)
    sources: dict[str, list[ast.AST | None]] = defaultdict(
        list, {it: [None] for it in parameter_names(function)}
    )
    counters = {it.target for it in nodes if isinstance(it, ast.comprehension)}
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node not in counters:
            sources[node.id].append(given.get(node))
    varying = {
        name
        for name, its in sources.items()
        if its[1:] and not all(_counts(it, name) for it in its)
    }
    varying |= outer - sources.keys()
    # A call of an inner function is where its `return`s meet.
    children = (it for node in (function, *nodes) for it in ast.iter_child_nodes(node))
    inner = [it for it in children if isinstance(it, _SCOPES)]
    varying |= {it.name for it in inner if isinstance(it, ast.FunctionDef)}
    found: _Places = {}
    # An inner statement comes later, and so replaces the lines of an outer one.
    statements: list[Function | ast.stmt] = [function]
    statements += (it for it in nodes if isinstance(it, ast.stmt))
    for statement in statements:
        heading: Any = getattr(statement, "test", None) or getattr(statement, "iter", statement)
        for node in _own_nodes(statement):
            name = getattr(node.func if isinstance(node, ast.Call) else node, "id", None)
            if isinstance(node, ast.IfExp | ast.BoolOp) or name in varying:
                found[node] = range(statement.lineno, heading.end_lineno + 1), function
    for scope in inner:
        found |= _meeting_places(scope, frozenset(varying))
    return found


def _may_widen(value: Value) -> bool:
    found = {dtype_in_numba(it) for it in options_of(value) if is_scalar(it)}
    return bool(found) and found.isdisjoint(("float64", "complex128"))


def _widened(value: Value, wanted: Any) -> Value:
    if type(value) is tuple and len(value) == len(getattr(wanted, "types", ())):
        return tuple(map(_widened, value, wanted.types))
    wanted = _types.unliteral(wanted.type if isinstance(wanted, _types.Optional) else wanted)
    if not (_may_widen(value) and isinstance(wanted, _types.Number)):
        return value
    ours = [type_of(it) for it in options_of(value) if is_scalar(it)]
    return cast(value, element_dtype(wanted)) if _joined([*ours, wanted]) == wanted else value


def _has_narrow_part(value: Value) -> bool:
    return any(map(_has_narrow_part, value)) if type(value) is tuple else _may_widen(value)


@dataclass(frozen=True)
class Inference:
    """A function with the types of its arguments, of which None is one that Numba has not."""

    function: types.FunctionType
    node: Function
    arguments: tuple[Any, ...]

    @classmethod
    def of(cls, function: types.FunctionType, node: Function, args: Sequence[Value]) -> "Inference":
        return cls(function, node, tuple(map(_argument_type, args)))

    def read(self, node: ast.expr, value: Value) -> Value:
        """The value of an expression, with the type that it has there in Numba."""
        lines, scope = _meeting_places(self.node).get(node, (None, None))
        # To update an int gives what to update it as a float would.
        is_updated = isinstance(getattr(node, "ctx", None), ast.Store) and is_int(value)
        if is_updated or lines is None or not _has_narrow_part(value):
            return value
        if (typed := _inferred(self)) is None:
            return value
        if isinstance(node, ast.Name):
            statements = (it for line in lines for it in typed.by_line.get(line, ()))
            read = (var for it in statements if not _is_phi(it) for var in _operands(it))
            found = {typed.types.get(it.name) for it in read if _is_named(it, node.id)}
        else:
            names = _joining_names(self.function.__code__, node, "[$]")
            found = {it for name in names for it in typed.joined_as(name)}
        options = {_types.unliteral(it) for it in found if it is not None}
        # An inner function has types of its own at each call.
        if scope is not self.node and type_of(value) in options:
            return value
        if len(options) > 1 and any(_widened(value, it) is not value for it in options):
            raise CompileError(
                "Numba gives this value several types within one line",
                "Give each statement a line of its own.",
            )
        return _widened(value, options.pop()) if options else value

    def returned(self, value: Value) -> Value:
        """The result, with the one type that Numba gives all of the function's `return`s."""
        may_widen = _has_returns(self.node) and _has_narrow_part(value)
        if not may_widen or (typed := _inferred(self)) is None:
            return value
        return _widened(value, typed.result)


def _is_phi(statement: Any) -> bool:
    return getattr(getattr(statement, "value", None), "op", None) == "phi"


def _is_named(variable: Any, name: str) -> bool:
    """Numba inlines inner functions and comprehensions, and prefixes their variables' names."""
    return bool(re.fullmatch(rf"(.*_v\d+_{name}(_\d+)*|{name})(\.\d+)*", variable.name))


def _operands(statement: Any) -> list[Any]:
    source = statement.value if isinstance(statement, ir.Assign) else statement
    return [source] if isinstance(source, ir.Var) else getattr(source, "list_vars", list)()


class _Typed:
    """Numba's statements by their line, and the types of their variables."""

    def __init__(self, state: Any) -> None:
        self.types, self.result = state.typemap, state.return_type
        self.by_line: dict[int, list[Any]] = defaultdict(list)
        for block in state.func_ir.blocks.values():
            for statement in block.body:
                self.by_line[statement.loc.line].append(statement)

    def joined_as(self, name: str) -> list[Any]:
        """The types of the temporaries with such a name that paths bring a value to."""
        given = (it for line in self.by_line.values() for it in line if isinstance(it, ir.Assign))
        named = [it for it in given if re.match(name, it.target.name)]
        only = named if "call[" in name and len(named) == 1 else []
        found = [self.types[it.target.name] for it in [*filter(_is_phi, named)] or only]
        # Only an inlined function has several. Other matches are deeper values of the stack.
        return found[:1] if name.startswith("[$]") else found


def _joining_names(code: types.CodeType, choice: ast.expr, prefix: str) -> Iterator[str]:
    """Patterns for the temporary in which its paths meet. Numba names it by a bytecode offset."""
    is_call, shift = isinstance(choice, ast.Call), _core.bytecode._FIXED_OFFSET
    last = choice
    while isinstance(last, ast.IfExp | ast.BoolOp):
        last = last.orelse if isinstance(last, ast.IfExp) else last.values[-1]
    span = last.lineno, last.end_lineno, last.col_offset, last.end_col_offset
    for step, after in itertools.pairwise(dis.get_instructions(code)):
        if step.positions == span:
            name = f"{step.offset + shift}call" if is_call else f"phi{after.offset + shift}"
            yield f"{prefix}{name}[._]"
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            inlined = rf".*{re.sub('[<>]', '_', inner.co_name)}_v\d+__v"
            yield from _joining_names(inner, choice, inlined)


@functools.lru_cache(maxsize=256)
def _inferred(inference: Inference) -> _Typed | None:
    """Run Numba's passes as far as its type inference. None if it would refuse the function."""
    if None in inference.arguments:
        return None
    compiler, bytecode = _core.compiler, _core.bytecode
    flags = compiler.Flags()
    flags.nrt = True
    contexts = typing_context(), cpu_target.target_context
    state = compiler.CompilerBase(*contexts, None, inference.arguments, None, flags, {}).state
    state.func_id = bytecode.FunctionIdentity.from_function(inference.function)
    state.lifted, state.lifted_from = (), None
    passes = compiler.DefaultPassBuilder.define_untyped_pipeline(state)
    passes.add_pass(NopythonTypeInference, "infer types")
    passes.finalize()
    state.bc = bytecode.ByteCode(state.func_id)
    try:
        with global_compiler_lock, warnings.catch_warnings(action="ignore"):
            passes.run(state)
    except numba.NumbaError:
        return None
    return _Typed(state)
