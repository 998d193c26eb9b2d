"""Python's own error messages for an operator that its operands do not support."""

from tensorscript.frontend.core.state.values import Value, python_type, type_name
from tensorscript.frontend.staging.exceptions import Raises

_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "** or pow()",
    "matmul": "@",
    "lshift": "<<",
    "rshift": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
    "divmod": "divmod()",
}
_FOR_METHODS = {
    "len": "object of type '{}' has no len()",
    "getitem": "'{}' object is not subscriptable",
    "setitem": "'{}' object does not support item assignment",
    "delitem": "'{}' object doesn't support item deletion",
    "enter": "'{}' object does not support the context manager protocol",
    "next": "'{}' object is not an iterator",
    "round": "type {} doesn't define __round__ method",
    "abs": "bad operand type for abs(): '{}'",
    "neg": "bad operand type for unary -: '{}'",
    "pos": "bad operand type for unary +: '{}'",
    "invert": "bad operand type for unary ~: '{}'",
}


def for_operator(name: str, left: Value, right: Value) -> Raises:
    first, second = type_name(left), type_name(right)
    if name in _COMPARISONS:
        message = "'{}' not supported between instances of '{}' and '{}'"
        return Raises(TypeError, message, _COMPARISONS[name], first, second)
    if name == "add" and python_type(left) in (str, list, tuple):
        return Raises(TypeError, 'can only concatenate {} (not "{}") to {}', first, second, first)
    message = "unsupported operand type(s) for {}: '{}' and '{}'"
    return Raises(TypeError, message, _SYMBOLS[name], first, second)


def for_method(name: str, value: Value) -> Raises:
    message = _FOR_METHODS.get(name, f"'{{}}' object does not support __{name}__")
    return Raises(TypeError, message, type_name(value))
