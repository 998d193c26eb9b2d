"""Spells one of TorchScript's operators as a Python expression."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from tensorscript.frontend.importers.source import FunctionSource, call_of, refuse
from tensorscript.frontend.importers.torchscript import autocast, semantics
from tensorscript.frontend.importers.torchscript.printing import Printing
from tensorscript.frontend.importers.torchscript.semantics import Builtins

_C: Any = torch._C
_JIT: Any = torch.jit
_ENUMERATIONS = {
    "ScalarTypeType": semantics.DTYPES,
    "LayoutType": semantics.LAYOUTS,
    "MemoryFormatType": semantics.MEMORY_FORMATS,
}
_CONTAINERS = {"ListType": list, "DictType": dict, "StringType": str}
_BOUNDS = ("min_val", "max_val")
_TOUCH_FILES = ("aten::save", "aten::from_file")

# A template over the operands, or a function to call on them.
_Spelling = str | Callable[..., object]

_TENSOR_ATTRIBUTES = """
    data device grad is_cpu is_cuda is_ipu is_maia is_meta is_mkldnn is_mps is_mtia is_nested
    is_quantized is_sparse is_sparse_csr is_vulkan is_xla is_xpu itemsize nbytes requires_grad
"""
# These mean the same for operands of any type.
_ANY: dict[str, _Spelling] = {
    **{f"prim::{name}": f"{{}}.{name}" for name in _TENSOR_ATTRIBUTES.split()},
    "prim::type": "{}.type",
    "prim::index": "{}.index",
    "prim::dtype": Builtins.dtype_of,
    "prim::layout": Builtins.layout_of,
    "prim::abs": abs,
    "prim::tolist": "{0}.tolist()",
    "prim::rangelist": Builtins.range_list,
    "prim::EnumName": "{}.name",
    "prim::EnumValue": "{}.value",
    "prim::TupleIndex": "{}[{}]",
    "prim::StringIndex": "{}[{}]",
    "prim::ModuleContainerIndex": Builtins.member,
    "prim::IfThenElse": "{1} if {0} else {2}",
    "prim::NumToTensor": torch.tensor,
    "prim::unchecked_cast": "{}",
    "prim::unchecked_unwrap_optional": Builtins.present,
    "prim::awaitable_wait": _JIT._awaitable_wait,
    "prim::awaitable_nowait": _JIT._awaitable_nowait,
    "aten::_unwrap_optional": Builtins.present,
    "aten::wait": torch.jit.wait,
    "aten::__is__": "{} is {}",
    "aten::__isnot__": "{} is not {}",
    "aten::__not__": "not {}",
    "aten::__getitem__": "{}[{}]",
    "aten::__contains__": "{1} in {0}",
    "aten::__derive_index": "{1} + {0} * {2}",
    "aten::__range_length": Builtins.range_length,
    "aten::__round_to_zero_floordiv": Builtins.truncated_divide,
    "aten::__interpolate": functional.interpolate,
    "aten::_infer_size": Builtins.broadcast_shapes,
    "aten::_get_tracing_state": "False",
    "aten::has_torch_function": "False",
    "aten::is_scripting": "True",
    "aten::is_grad_enabled": torch.is_grad_enabled,
    "aten::set_grad_enabled": torch.set_grad_enabled,
    "aten::is_autocast_enabled": autocast.Pass.is_enabled,
    "aten::is_autocast_cpu_enabled": autocast.Pass.is_enabled_on_cpu,
    "aten::manual_seed": torch.manual_seed,
    "aten::device": torch.device,
    "aten::numpy_T": "{}.T",
    "aten::matrix_H": "{}.H",
    "aten::mT": "{}.mT",
    "aten::mH": "{}.mH",
    "aten::cpu": "{}.cpu()",
    "aten::cuda": "{}.cuda()",
    "aten::len": len,
    "aten::Bool": bool,
    "aten::Int": int,
    "aten::Float": float,
    "aten::Complex": complex,
    "aten::IntImplicit": int,
    "aten::FloatImplicit": float,
    "aten::ComplexImplicit": complex,
    "aten::ScalarImplicit": "{}.item()",
    "aten::Size": list,
    "aten::list": list,
    "aten::dict": dict,
    "aten::sorted": sorted,
    # `optimize_for_inference` changes the layout of tensors, which is the compiler's business.
    "aten::to_mkldnn": "{0}",
    "prim::BroadcastMKLDNNTensors": torch.broadcast_tensors,
    "prim::mkldnn_convolution": Builtins.convolution,
    "prim::MKLDNNHardSwish": functional.hardswish,
    "prim::MKLDNNHardSigmoid": functional.hardsigmoid,
    "prim::MKLDNNClamp": torch.clamp,
    "prim::MKLDNNHardTanh": functional.hardtanh,
    "prim::MKLDNNLayerNorm": torch.layer_norm,
    "prim::MKLDNNScalarMul": "{} * {}",
}
_EXACT_MATH = "ceil copysign degrees erf erfc fabs factorial floor frexp gamma gcd isfinite isinf"
_EXACT_MATH += " isnan ldexp lgamma modf radians"
# For numbers, strings and containers, where PyTorch has the name for tensors too.
_PLAIN: dict[str, _Spelling] = {
    **{f"aten::{name}": getattr(math, name) for name in _EXACT_MATH.split()},
    **{f"aten::{it.__name__}": it for it in (all, any, bin, chr, divmod, hex, oct, ord, sum)},
    "aten::add": "{} + {}",
    "aten::sub": "{} - {}",
    "aten::mul": "{} * {}",
    "aten::neg": "-{}",
    "aten::div": Builtins.divide,
    "aten::floordiv": Builtins.floor_divide,
    "aten::remainder": Builtins.remainder,
    "aten::mathremainder": math.remainder,
    "aten::eq": "{} == {}",
    "aten::ne": "{} != {}",
    "aten::lt": "{} < {}",
    "aten::le": "{} <= {}",
    "aten::gt": "{} > {}",
    "aten::ge": "{} >= {}",
    "aten::__and__": "{} & {}",
    "aten::__or__": "{} | {}",
    "aten::__xor__": "{} ^ {}",
    "aten::__lshift__": Builtins.shift_left,
    "aten::__rshift__": "{} >> ({} & 63)",
    "aten::slice": "{}[{}:{}:{}]",
    "aten::sort": "{}.sort(reverse={})",
    "prim::min": Builtins.minimum,
    "prim::max": Builtins.maximum,
}
_OF_INTS: dict[str, _Spelling] = {
    "aten::add": Builtins.add,
    "aten::sub": Builtins.subtract,
    "aten::mul": Builtins.multiply,
    "aten::floordiv": "{} // {}",
    "aten::remainder": "{} % {}",
    "prim::min": min,
    "prim::max": max,
}
_C_MATH_NAMES = "acos acosh asin asinh atan atan2 atanh cos cosh exp expm1 fmod log log10 log1p"
_C_MATH_NAMES += " pow sin sinh sqrt tan tanh"
_C_MATH = {f"aten::{name}": getattr(np, name) for name in _C_MATH_NAMES.split()}
_C_MATH["aten::round"] = np.rint
# TorchScript's strings are bytes. Where that shows, these stand in, or the text must be ASCII.
_OF_TEXT: dict[str, _Spelling] = {
    "aten::len": Builtins.byte_count,
    "aten::lower": Builtins.lower,
    "aten::upper": Builtins.upper,
}
_BY_BYTE = """
    __getitem__ StringIndex slice list ord find rfind index rindex center ljust rjust zfill
    expandtabs capitalize title swapcase splitlines isalnum isalpha isdecimal isdigit isidentifier
    islower isnumeric isprintable isspace istitle isupper
""".split()  # noqa: SIM905
# Statements that change a container, which is also their result.
UPDATES = {
    "aten::append": "{}.append({})",
    "aten::_set_item": "{}[{}] = {}",
    "aten::Delete": "del {}[{}]",
    "aten::add_": "{} += {}",
    "aten::mul_": "{} *= {}",
}


@dataclass(frozen=True)
class Operand:
    """A node's input: the expression for it, its type and, if it `is_constant`, its value."""

    text: str
    type: Any
    is_constant: bool = False
    value: object = None

    @property
    def kind(self) -> str:
        return str(self.type.kind())


def spelled(source: FunctionSource, node: Any, operands: Sequence[Operand]) -> str:
    """The expression for a node that has no blocks, and does nothing to a class or a function."""
    if operands and operands[0].kind == "StringType":
        text, short = operands[0].text, node.kind().partition("::")[2]
        if node.kind() in _OF_TEXT:
            return _applied(source, _OF_TEXT[node.kind()], [text])
        if short in ("strip", "lstrip", "rstrip"):
            return f"{text}.{short}({source.call(Builtins.in_ascii, operands[1].text)})"
        has_range = short in ("count", "startswith", "endswith") and any(
            it.value not in (0, -1) for it in operands[2:]
        )
        if short in _BY_BYTE or has_range:
            checked = replace(operands[0], text=source.call(Builtins.in_ascii, text))
            operands = [checked, *operands[1:]]
    name, texts = node.kind(), [operand.text for operand in operands]
    if name.startswith("prim::MKLDNN"):
        # The pass that writes these makes one in place only if its input is dead.
        name = name.removesuffix("_")
        texts += [source.literal(node.f(it)) for it in _BOUNDS if node.hasAttribute(it)]
    if name in _ANY:
        return _applied(source, _ANY[name], texts)
    if name in _SPECIAL and (special := _SPECIAL[name](source, node, operands)):
        return special
    if name not in _TOUCH_FILES and (operator := _operator_of(node)) is not None:
        takes_tensors = any(_is_tensor(it.type) for it in operator._schema.arguments)
        is_aten = name.startswith("aten::")
        is_builtin = name.startswith("prim::") or (
            is_aten and not _C._dispatch_has_kernel(operator.name())
        )
        is_method = bool(operands) and operands[0].kind in _CONTAINERS
        if not is_builtin or (is_aten and takes_tensors and not is_method):
            return _operator_call(source, operator, operands)
        if found := _of_plain_values(source, node, operator._schema, operands):
            return found
    reason = f"TorchScript's operator {name} is not supported"
    return source.call(refuse, ascii(reason), ascii("Compute this part outside the program."))


def _applied(source: FunctionSource, spelling: _Spelling, texts: Sequence[str]) -> str:
    return spelling.format(*texts) if isinstance(spelling, str) else source.call(spelling, *texts)


def _is_tensor(kind: Any) -> bool:
    return kind.kind() == "TensorType" or any(map(_is_tensor, kind.containedTypes()))


def _operator_of(node: Any) -> Any:
    """The overload of `torch.ops` that the node's types choose, or None."""
    found = re.match(r"(\w+)::(\w+)(?:\.(\w+))?\(", node.schema())
    if found is None:
        return None
    namespace, name, overload = found.groups()
    packet = getattr(getattr(torch.ops, namespace), name, None)
    return getattr(packet, overload or "default", None)


def takes_dtype(use: Any) -> bool:
    """Whether a node reads this input, an int, as a dtype."""
    operator = _operator_of(use.user)
    names = [it.name for it in operator._schema.arguments] if operator else []
    return names[use.offset : use.offset + 1] == ["dtype"]


def _is_default(parameter: Any, operand: Operand) -> bool:
    if not operand.is_constant or not parameter.has_default_value():
        return False
    default = parameter.default_value
    return type(default) is type(operand.value) and bool(default == operand.value)


def _without_defaults(schema: Any, operands: Sequence[Operand]) -> list[tuple[Any, Operand]]:
    """Each operand with its parameter, but for those that a call can leave out."""
    pairs = list(zip(schema.arguments, operands, strict=False))
    named = [pair for pair in pairs if pair[0].kwarg_only and not _is_default(*pair)]
    positional = [pair for pair in pairs if not pair[0].kwarg_only]
    while positional and _is_default(*positional[-1]):
        positional.pop()
    return positional + named


def _table_of(kind: Any) -> Sequence[object] | None:
    inner = kind.containedTypes()[0] if kind.kind() == "OptionalType" else kind
    return _ENUMERATIONS.get(inner.kind())


def _decoded(source: FunctionSource, table: Sequence[object] | None, operand: Operand) -> str:
    if table is None or operand.kind == "NoneType":
        return operand.text
    if isinstance(operand.value, int) and 0 <= operand.value < len(table):
        return source.literal(table[operand.value])
    return source.call(Builtins.decoded, source.refer(table, "by_code"), operand.text)


def _operator_call(source: FunctionSource, operator: Any, operands: Sequence[Operand]) -> str:
    schema, args, kwargs = operator._schema, [], {}
    for parameter, operand in _without_defaults(schema, operands):
        text = _decoded(source, _table_of(parameter.real_type), operand)
        if parameter.kwarg_only:
            kwargs[parameter.name] = text
        else:
            args.append(text)
    args += [operand.text for operand in operands[len(schema.arguments) :]]
    # An overload that takes objects has a `__call__` of its own, which only serves tracing.
    callee = operator if type(operator) is torch._ops.OpOverload else operator.overloadpacket
    call = call_of(source.refer(callee, schema.name.replace("::", "_")), args, kwargs)
    result = schema.returns[0].real_type if len(schema.returns) == 1 else None
    if result is not None and (table := _table_of(result)) is not None:
        return f"{source.refer(table, 'by_code')}.index({call})"
    # A stand-in gives a tuple where PyTorch's own function does.
    is_list = result is not None and result.kind() == "ListType"
    return source.call(list, call) if is_list else call


def _of_plain_values(
    source: FunctionSource, node: Any, schema: Any, operands: Sequence[Operand]
) -> str | None:
    name, texts = node.kind(), [operand.text for operand in operands]
    kinds, short = {operand.kind for operand in operands}, name.partition("::")[2]
    result = node.output().type().kind() if node.outputsSize() == 1 else None
    if kinds == {"IntType"} and name in _OF_INTS:
        return _applied(source, _OF_INTS[name], texts)
    if kinds == {"EnumType"}:
        texts = [f"{text}.value" for text in texts]
    if name in ("prim::min", "prim::max") and kinds == {"ListType"}:
        return source.call(min if short == "min" else max, *texts)
    if "ComplexType" in kinds and name in (*_C_MATH, "aten::div"):
        return source.call(complex, source.call(_C_MATH.get(name, np.divide), *texts))
    if name == "aten::log" and len(texts) == 2:
        return source.call(Builtins.logarithm, *texts)
    if name in _C_MATH:
        call = source.call(Builtins.in_c, source.refer(_C_MATH[name]), *texts)
        return source.call(int, call) if result == "IntType" else call
    if name == "aten::percentFormat":
        return f"{texts[0]} % ({''.join(f'{text}, ' for text in texts[1:])})"
    if name in _PLAIN:
        call = _applied(source, _PLAIN[name], texts)
        is_mixed = result == "FloatType" and kinds != {"FloatType"}
        return source.call(float, call) if is_mixed and name != "aten::div" else call
    if operands and hasattr(_CONTAINERS.get(operands[0].kind), short):
        receiver, *rest = (operand.text for _, operand in _without_defaults(schema, operands))
        call = call_of(f"{receiver}.{short}", rest)
        return source.call(list, call) if short in ("keys", "values", "items") else call
    return _operator_call(source, _operator_of(node), operands) if "ListType" in kinds else None


def _shown(source: FunctionSource, text: str, kind: Any) -> str:
    """An expression whose `str` is TorchScript's text for the value."""
    if kind.kind() == "FloatType":
        return source.call(Builtins.float_text, text)
    if kind.kind() == "TensorType":
        return source.call(Printing.tensor_text, text)
    if kind.kind() == "OptionalType":
        return f"('None' if {text} is None else {_shown(source, text, kind.getElementType())})"
    if kind.kind() == "TupleType" and kind.annotation_str.startswith("Tuple["):
        items = (_shown(source, f"{text}[{at}]", it) for at, it in enumerate(kind.elements()))
        return source.call(Builtins.tuple_text, *items)
    if kind.kind() == "DictType":
        key, value = source.fresh("key"), source.fresh("value")
        pair = _shown(source, key, kind.getKeyType()), _shown(source, value, kind.getValueType())
        pairs = f"[({', '.join(pair)}) for {key}, {value} in {text}.items()]"
        return source.call(Builtins.dict_text, pairs)
    if kind.kind() == "ListType" and (item := kind.getElementType()).kind() != "IntType":
        name = source.fresh("item")
        shown = source.call(str, _shown(source, name, item))
        return source.call(Builtins.list_text, f"[{shown} for {name} in {text}]")
    return text


def _all_shown(source: FunctionSource, operands: Sequence[Operand]) -> list[str]:
    return [_shown(source, operand.text, operand.type) for operand in operands]


def _format(source: FunctionSource, node: Any, operands: Sequence[Operand]) -> str:
    template = operands[0].text
    if isinstance(known := operands[0].value, str):
        pieces = (re.sub("[{}]", r"\g<0>\g<0>", piece) for piece in known.split("{}"))
        template = ascii("{}".join(pieces))
    return call_of(f"{template}.format", _all_shown(source, operands[1:]))


def _to(source: FunctionSource, node: Any, operands: Sequence[Operand]) -> str | None:
    if ".prim_" not in node.schema():
        return None
    x, *options, _, copy = (operand.text for operand in operands)
    device, dtype = ["None", "None", *options][-2:]
    return source.call(Builtins.converted, x, device, dtype, copy)


def _tensor(source: FunctionSource, node: Any, operands: Sequence[Operand]) -> str:
    data, dtype, device, *_ = operands
    function = torch.tensor if node.kind() == "aten::tensor" else torch.as_tensor
    decoded = _decoded(source, semantics.DTYPES, dtype)
    return source.call(function, data.text, dtype=decoded, device=device.text)


def _sizes(source: FunctionSource, node: Any, operands: Sequence[Operand]) -> str:
    x, *axis = (operand.text for operand in operands)
    call = call_of(f"{x}.{node.kind().removeprefix('aten::').removeprefix('sym_')}", axis)
    return call if axis else source.call(list, call)


# Each gives None for the overloads that need nothing special.
_SPECIAL: dict[str, Callable[[FunctionSource, Any, Sequence[Operand]], str | None]] = {
    "aten::format": _format,
    "aten::warn": lambda source, _, given: source.call(warnings.warn, given[0].text),
    "aten::str": lambda source, _, given: source.call(str, *_all_shown(source, given)),
    "prim::Print": lambda source, _, given: source.call(print, *_all_shown(source, given)),
    "prim::TupleSlice": lambda _, node, given: f"{given[0].text}[{node.i('beg')}:{node.i('end')}]",
    "prim::ConstantChunk": lambda _, node, given: (
        f"{given[0].text}.chunk({node.i('chunks')}, {node.i('dim')})"
    ),
    "aten::to": _to,
    "aten::tensor": _tensor,
    "aten::as_tensor": _tensor,
    **dict.fromkeys(["aten::size", "aten::stride", "aten::sym_size", "aten::sym_stride"], _sizes),
}
