"""Writes the conditions under which an exported program is right as checks of its arguments.

A file holds them as Python text, which is parsed and written anew, and never run.
"""

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from tensorscript.frontend.importers.source import FunctionSource

_FUNCTIONS: dict[str, Callable[..., object]] = {
    **{it.__name__: it for it in (abs, float, int, max, min, round)},
    **{f"math.{it.__name__}": it for it in (math.ceil, math.floor, math.isnan, math.trunc)},
    **{f"math.{it.__name__}": it for it in (math.log2, math.sqrt, math.isfinite)},
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_float": float,
    "torch._sym_sqrt": math.sqrt,
    "cast_symbool_to_symint_guardless": int,
}
_ARITHMETIC = (ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.UnaryOp, ast.Subscript)
_TOKENS = (ast.operator, ast.boolop, ast.cmpop, ast.unaryop, ast.Load, ast.Constant)
# Our result does not depend on how an argument lies in memory.
_ABOUT_MEMORY = (".stride()", ".storage_offset()")
# Sizes of 0 and 1 are left out of a range only because PyTorch assumes that they behave as others.
_LEAST_CHECKED = 3


@dataclass(frozen=True)
class Symbolic:
    """A size or an int that may vary, as `factor * symbol + offset`, and its example's value."""

    symbol: str | None
    factor: int
    offset: int
    hint: int

    @staticmethod
    def parse(text: str, hint: int) -> "Symbolic":
        """Read SymPy's `srepr`. What is not of this form has no symbol."""
        try:
            return Symbolic(*_linear(ast.parse(text, mode="eval").body), hint)
        except ValueError:
            return Symbolic(None, 0, 0, hint)


@dataclass(frozen=True)
class TensorInput:
    """The type of one of the tensors that the program takes."""

    dtype: torch.dtype
    sizes: tuple[int | Symbolic, ...]


def _linear(node: ast.expr) -> tuple[str | None, int, int]:
    match node:
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return name, 1, 0
        case ast.Call(ast.Name("Integer"), [digits]):
            return None, 0, int(ast.literal_eval(digits))
        case ast.Call(ast.Name("Add" | "Mul" as name), [first, second]):
            (unused, _, number), (symbol, factor, offset) = sorted(
                map(_linear, (first, second)), key=lambda form: form[0] is not None
            )
            if unused is None and name == "Add":
                return symbol, factor, offset + number
            if unused is None:
                return symbol, factor * number, offset * number
    raise ValueError


class GuardWriter:
    """Writes the checks. `ranges` has the least and the greatest value of each symbol, or None."""

    def __init__(
        self, source: FunctionSource, ranges: Mapping[str, tuple[int | None, int | None]]
    ) -> None:
        self._source, self._ranges = source, ranges
        self._symbols: dict[str, str] = {}

    def _require(self, condition: str, shown: str = "") -> None:
        message = f"the program was exported for arguments for which {shown or condition} holds"
        with self._source.block(f"if not ({condition})"):
            self._source.line(f"raise {self._source.call(RuntimeError, ascii(message))}")

    def require_like(self, name: str, exported: object) -> None:
        """Check a variable against a `TensorInput`, a `Symbolic` or a constant."""
        if isinstance(exported, TensorInput):
            self._require(f"{name}.ndim == {len(exported.sizes)}")
            for axis, size in enumerate(exported.sizes):
                self.require_like(f"{name}.shape[{axis}]", size)
        elif isinstance(exported, Symbolic):
            self._require_symbolic(name, exported)
        elif exported is None:
            self._require(f"{name} is None")
        elif exported != exported:
            self._require(f"{name} != {name}")
        else:
            self._require(f"{name} == {self._source.literal(exported)}")

    def _require_symbolic(self, size: str, form: Symbolic) -> None:
        if form.symbol is None:
            return
        is_new, is_plain = form.symbol not in self._symbols, (form.factor, form.offset) == (1, 0)
        if is_new:
            solved = size if is_plain else f"({size} - {form.offset}) // {form.factor}"
            self._symbols[form.symbol] = solved
            least, most = self._ranges.get(form.symbol, (None, None))
            if least is not None and least >= _LEAST_CHECKED:
                self._require(f"{solved} >= {int(least)}")
            if most is not None:
                self._require(f"{solved} <= {int(most)}")
        known = self._symbols[form.symbol]
        if not is_plain:
            self._require(f"{size} == {form.factor} * ({known}) + {form.offset}")
        elif not is_new:
            self._require(f"{size} == {known}")

    def require(self, text: str, arguments: Mapping[str, str], leaves: Sequence[str]) -> None:
        """Check a guard's text, which names each argument as `x` or as `L['x']`."""
        if not any(word in text for word in _ABOUT_MEMORY):
            tree = _Rewriter(self._source, arguments, leaves).visit(
                ast.parse(text, mode="eval").body
            )
            self._require(ast.unparse(tree))


class _Rewriter(ast.NodeTransformer):
    """Puts our variables in a guard. It raises `ValueError` for all but arithmetic on sizes."""

    def __init__(
        self, source: FunctionSource, arguments: Mapping[str, str], leaves: Sequence[str]
    ) -> None:
        self._source, self._arguments, self._leaves = source, arguments, leaves

    def visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Subscript(ast.Name("L"), ast.Constant(str(name))) | ast.Name(name) if (
                name in self._arguments
            ):
                return ast.Name(self._arguments[name])
            case ast.Subscript(ast.Subscript(ast.Name("L"), ast.Constant(name)), ast.Constant(key)):
                if name not in self._arguments:
                    return ast.Name(self._starred(str(name), key))
            case ast.Name("inf") | ast.Attribute(ast.Name("math"), "inf"):
                return ast.Name(self._source.literal(math.inf))
            case ast.Call(function, args, []) if (name := ast.unparse(function)) in _FUNCTIONS:
                callee = ast.Name(self._source.refer(_FUNCTIONS[name]))
                return ast.Call(callee, [self._expression(arg) for arg in args], [])
            case ast.Call(ast.Attribute(owner, "size"), [], []):
                return ast.Attribute(self._expression(owner), "shape")
            case ast.Attribute(owner, field) if not field.startswith("_"):
                return ast.Attribute(self._expression(owner), field)
        if not isinstance(node, (*_ARITHMETIC, *_TOKENS)):
            raise ValueError(f"a guard has {ast.unparse(node)!r:.60}, which is not about sizes")
        return self.generic_visit(node)

    def _expression(self, node: ast.expr) -> ast.expr:
        found = self.visit(node)
        assert isinstance(found, ast.expr)
        return found

    def _starred(self, name: str, key: object) -> str:
        """The variable for an item of `*args` or `**kwargs`."""
        if name == "flat_args" and isinstance(key, int):
            return self._leaves[key]
        return self._arguments.get(f"{name}_{key}") or self._arguments[str(key)]
