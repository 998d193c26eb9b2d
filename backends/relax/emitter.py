"""Writes Relax functions.

A number is a primitive value in a register of the VM, so it is on the host, and an int can
serve as a size. TVM's memory planner does not see that a packed function or a `match_cast`
may keep a tensor alive, so a tensor reaches those only through a call of a Relax function.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import ir, relax, tirx

from tensorscript.backends.relax import formulas
from tensorscript.backends.relax.formulas import Expr, dtype_name, literal
from tensorscript.ir import ops

ANY = relax.AnyType()
INT = ir.PrimType("int64")
BOOL = ir.PrimType("bool")
_ON_HOST = {"tirx.is_host_func": True, "tirx.is_scheduled": True}


def as_expr(value: Any) -> Expr:
    if isinstance(value, bool | int | float):
        dtype = {bool: "bool", int: "int64", float: "float64"}[type(value)]
        return literal(value, dtype)
    return relax.Tuple([*map(as_expr, value)]) if isinstance(value, list | tuple) else value


def is_number(value: Expr) -> bool:
    return isinstance(value.ty, ir.PrimType)


def shape_of(tensor: Expr) -> list[Any]:
    """Each size, as a Python int where it is constant."""
    return [int(size) if isinstance(size, tirx.IntImm) else size for size in tensor.ty.shape.values]


def tensor_type(dims: Sequence[Any], dtype: str) -> Any:
    return relax.TensorType([*map(as_expr, dims)], dtype)


def symbols_for(dims: Sequence[Any]) -> list[Any]:
    """The constant sizes, and a new symbol for each of the others."""
    return [dim if isinstance(dim, int) else tirx.Var("n", "int64") for dim in dims]


class Emitter:
    """Adds bindings and functions to a Relax module, through TVM's `BlockBuilder`."""

    def __init__(self) -> None:
        self.builder = relax.BlockBuilder()
        self._named: dict[Any, Any] = {}
        self._sizes: set[Expr] = set()

    def bind(self, value: Any, name: str = "") -> Expr:
        return self.builder.emit(as_expr(value), name)

    def call(self, function: Any, *arguments: Any) -> Expr:
        return self.bind(ir.Call(function, [*map(as_expr, arguments)]))

    def query(self, name: str, result: Any, *arguments: Any) -> Expr:
        """Call a pure function of TVM's runtime."""
        return self.bind(relax.call_pure_packed(name, *map(as_expr, arguments), ty_args=result))

    def effect(self, name: str, *arguments: Any, result: Any = ANY) -> Expr:
        """Call a packed function, in order and even if nothing uses the result."""
        operands = [*map(as_expr, arguments)]
        return self.bind(ir.Call(relax.ExternFunc(name), operands, ty_args=[result]))

    def pack(self, values: Any) -> Expr:
        """A value, or a tuple of them, with its type forgotten."""
        return self.call(self.helper("erase_type", [ANY], lambda x: x, pure=True), values)

    def field(self, packed: Expr, position: int, of_type: Any) -> Expr:
        return self.query("vm.builtin.tuple_getitem", of_type, packed, position)

    def unpack(self, packed: Expr, types: Sequence[Any]) -> list[Expr]:
        return [self.field(packed, position, found) for position, found in enumerate(types)]

    def with_shape(self, tensor: Expr, dims: Sequence[Any]) -> Expr:
        """The tensor under sizes that it is known to have. New symbols among them are defined."""
        wanted = tensor_type(dims, dtype_name(tensor))
        if tensor.ty.shape is not None:
            pairs = zip(shape_of(tensor), dims, strict=True)
            if all(_same_size(*pair) for pair in pairs):
                return tensor
            tensor = self.pack(tensor)
        return self.builder.match_cast(tensor, wanted)

    def as_size(self, number: Expr) -> Any:
        """An int as a symbol, since the VM does arithmetic on sizes only with symbols."""
        if isinstance(number, tirx.IntImm):
            return int(number)
        if number in self._sizes:
            return number
        shape = self.query("ffi.Shape", relax.ShapeType(ndim=1), number)
        symbols = symbols_for([None])
        self.builder.match_cast(shape, relax.ShapeType(symbols))
        return self.as_number(*symbols)

    def as_number(self, size: Any) -> Expr:
        if not isinstance(size, int | ir.Var):
            return self.number(ops.AddOp, "int64", size, 0)
        if not isinstance(size, int):
            self._sizes.add(size)
        return as_expr(size)

    def sequence(self, body: Callable[[], Any], parameters: Sequence[Expr] | None = None) -> Expr:
        self.builder.begin_scope(parameters)
        self.builder._begin_binding_block()
        try:
            result = self.builder.normalize(as_expr(body()))
        finally:
            block = self.builder._end_block()
            self.builder.end_scope()
        return relax.SeqExpr([block], result)

    def branch(
        self, condition: Expr, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Expr:
        return self.bind(relax.If(condition, self.sequence(then), self.sequence(otherwise)))

    def declare(self, name: str, types: Sequence[Any], *, pure: bool = False) -> Any:
        """A private function that can be called before `define` gives its body."""
        unique = f"{name}_{len(self._named)}" if name in self._named else name
        parameters = [relax.Var("argument", found) for found in types]
        empty = relax.Function.create_empty(parameters, ANY, pure).with_attr("name", unique)
        self._named[unique] = self.builder.add_func(empty, unique)
        return self._named[unique]

    def define(self, function: Any, body: Callable[..., Any]) -> None:
        parameters = [relax.Var(f"a{i}", found) for i, found in enumerate(function.ty.params)]
        sequence = self.sequence(lambda: body(*parameters), parameters)
        defined = relax.Function(parameters, sequence, ANY, function.ty.purity)
        self.builder.update_func(function, defined)

    def helper(
        self, name: str, types: Sequence[Any], body: Callable[..., Any], *, pure: bool = False
    ) -> Any:
        """A private function that the module holds once."""
        if name not in self._named:
            self.define(self.declare(name, types, pure=pure), body)
        return self._named[name]

    def on_host(self, name: str, formula: Callable[..., Expr], *operands: Any) -> Expr:
        """Compute a number, from numbers or from tensors of rank 0 in the host's memory."""
        values = [*map(as_expr, operands)]
        key = "_".join([name, *map(dtype_name, values)])
        if key not in self._named:
            parameters = [_host_parameter(value) for value in values]
            result = formula(*parameters)
            function = tirx.PrimFunc(parameters, tirx.Return(result), result.ty)
            self._named[key] = self.builder.add_func(function.with_attr(_ON_HOST), key)
        return self.call(self._named[key], *values)

    def number(self, cls: type[ops.Op], dtype: str, *operands: Any) -> Expr:
        """An elementwise operation on numbers, whose result is of `dtype`."""
        name = f"{cls.name.removeprefix('ts.')}_{dtype}_of"
        return self.on_host(name, lambda *given: formulas.element(cls, given, dtype), *operands)

    def require(self, condition: Any, error: str, message: str) -> None:
        """End the call unless the condition holds."""
        key = error, message
        if key not in self._named:
            self._named[key] = f"require_{len(self._named)}"
            holds = tirx.Var("holds", "bool")
            body = tirx.AssertStmt(holds, ir.StringImm(error), [ir.StringImm(message)])
            attributes = {**_ON_HOST, "global_symbol": self._named[key]}
            function = tirx.PrimFunc([holds], body).with_attr(attributes)
            self.builder.add_func(function, self._named[key])
        self.effect(self._named[key], condition)


def _host_parameter(value: Expr) -> Expr:
    dtype = dtype_name(value)
    return tirx.Var("a", dtype) if is_number(value) else tirx.decl_buffer((), dtype, "a")


def _same_size(first: Any, second: Any) -> bool:
    if isinstance(first, int) or isinstance(second, int):
        return isinstance(first, int) and isinstance(second, int) and first == second
    return bool(first.same_as(second))
