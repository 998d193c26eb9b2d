"""Translates one TorchScript graph into a Python function."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any, Protocol

import torch

from tensorscript.frontend import markers
from tensorscript.frontend.importers.attribute_names import python_name
from tensorscript.frontend.importers.source import (
    FunctionSource,
    call_of,
    is_identifier,
    places_in,
    tuple_of,
)
from tensorscript.frontend.importers.torchscript import analysis, autocast, copies, operators
from tensorscript.frontend.importers.torchscript.operators import Operand
from tensorscript.frontend.importers.torchscript.semantics import DTYPES, Builtins
from tensorscript.frontend.importers.torchscript.types import (
    Types,
    exception_class,
    is_module_type,
    library_class,
    path_of,
)
from tensorscript.ir.dtypes import INT_MAX

_JIT: Any = torch.jit
# What Python's callers may pass for a parameter of each type is converted with these.
_CONVERSIONS: dict[str, Callable[..., object]] = {
    "IntType": Builtins.as_int,
    "FloatType": float,
    "ListType": Builtins.as_list,
}
# A trace computes with sizes as tensors. These are the same operators on ints.
_ON_SIZES: dict[tuple[str, tuple[object, ...]], str] = {
    ("aten::add", (1,)): "{} + {}",
    ("aten::sub", (1,)): "{} - {}",
    ("aten::rsub", (1,)): "{1} - {0}",
    ("aten::mul", ()): "{} * {}",
    ("aten::floor_divide", ()): "{} // {}",
    ("aten::div", ("floor",)): "{} // {}",
    ("aten::remainder", ()): "{} % {}",
    ("aten::div", ("trunc",)): "{truncated}({}, {})",
}
# These ask whether the query is the key only so as to project both at once.
_ATTENTION = ("MultiheadAttention.forward", "functional.multi_head_attention_forward")
_ASSERTION = "AssertionError: "
# For a class that is raised without a call, only the quoted source has the name.
_BARE_RAISE = re.compile(r"raise (\w+).*\n *~+.* <--- HERE")


class Definitions(Protocol):
    """The rest of the program, as one function sees it."""

    types: Types

    def callee(self, call: Any) -> FunctionType:
        """The function that a `prim::CallFunction` calls."""

    def method(self, kind: Any, name: str) -> FunctionType: ...

    def constant(self, node: Any) -> object: ...


def translated(
    definitions: Definitions,
    title: str,
    graph: Any,
    schema: Any = None,
    on_entry: Callable[..., None] | None = None,
    *,
    shares: bool = False,
) -> FunctionType:
    """The Python function for a graph. With a schema, it takes what TorchScript's callers may pass.

    It first calls `on_entry` with its first argument, and copies its arguments unless it `shares`.
    """
    return _Writer(definitions, title, graph).function(schema, on_entry, shares=shares)


class _Writer:
    def __init__(self, definitions: Definitions, title: str, graph: Any) -> None:
        self._definitions, self._title, self._graph = definitions, title, graph
        self._source = FunctionSource(title.rpartition(".")[2], f"TorchScript {title}")
        self._operands: dict[int, Operand] = {}
        self._constants: dict[int, Any] = {}
        # The int that a tensor is known to hold.
        self._sizes: dict[int, str] = {}
        self._uninitialized = analysis.maybe_uninitialized(graph)
        # An encoder's nested tensor stays padded and masked. This variable says what it holds.
        self._nesting = analysis.nesting(graph)
        self._kept = self._source.assign("None", "kept") if self._nesting else ""

    def function(
        self, schema: Any, on_entry: Callable[..., None] | None, *, shares: bool
    ) -> FunctionType:
        source, inputs = self._source, list(self._graph.inputs())
        declared = schema.arguments if schema else []
        hints = [it.name for it in declared] or [_hint(value) for value in inputs]
        names = [source.fresh(hint) for hint in hints]
        for value, name in zip(inputs, names, strict=True):
            self._bind(value, name)
        if on_entry is not None:
            source.line(source.call(on_entry, names[0]))
        parameters, annotations = list(names), {}
        for position, (name, parameter) in enumerate(zip(names, declared, strict=False)):
            self._convert(name, parameter.type)
            if not shares and copies.is_copied(parameter.type):
                copy = copies.copied(source, self._definitions.types, name, parameter.type)
                source.line(f"{name} = {copy}")
            annotations[name] = self._definitions.types.annotation(parameter.type)
            if parameter.has_default_value():
                default = parameter.default_value
                # As an int, it would be compiled for every dtype.
                if type(default) is int and any(
                    map(operators.takes_dtype, inputs[position].uses())
                ):
                    default, annotations[name] = DTYPES[default], Any
                parameters[position] += f"={source.literal(default)}"
        keywords = [position for position, it in enumerate(declared) if it.kwarg_only]
        if keywords:
            parameters.insert(keywords[0], "*")
        if self._nodes(list(self._graph.nodes())):
            results = [self._use(value).text for value in self._graph.outputs()]
            source.line(f"return {results[0] if len(results) == 1 else tuple_of(results)}")
        made = source.define(parameters)
        made.__annotations__ = {name: it for name, it in annotations.items() if it is not Any}
        return made

    def _convert(self, name: str, kind: Any) -> None:
        is_optional = kind.kind() == "OptionalType"
        inner = kind.getElementType() if is_optional else kind
        if (conversion := _CONVERSIONS.get(inner.kind())) is not None:
            call = self._source.call(conversion, name)
            self._source.line(f"{name} = {f'None if {name} is None else ' * is_optional}{call}")

    def _bind(self, value: Any, text: str) -> str:
        self._operands[value.unique()] = Operand(text, value.type())
        return text

    def _variables(self, values: Iterable[Any]) -> list[str]:
        return [self._bind(value, self._source.fresh(_hint(value))) for value in values]

    def _copy(self, value: Any) -> Operand:
        """The value as it is, which may be a placeholder."""
        if value.unique() not in self._operands:
            known = self._definitions.constant(self._constants[value.unique()])
            operand = Operand(self._source.literal(known), value.type(), True, known)
            self._operands[value.unique()] = operand
        return self._operands[value.unique()]

    def _use(self, value: Any) -> Operand:
        found = self._copy(value)
        if value.unique() in self._uninitialized:
            return replace(found, text=self._source.call(Builtins.present, found.text))
        return found

    def _texts(self, node: Any, start: int = 0) -> list[str]:
        return [self._use(value).text for value in list(node.inputs())[start:]]

    def _assign(self, names: Sequence[str], values: Iterable[Any]) -> None:
        pairs = zip(names, (self._copy(value).text for value in values), strict=True)
        changed = [(name, text) for name, text in pairs if name != text]
        if changed:
            self._source.line(" = ".join(", ".join(side) for side in zip(*changed, strict=True)))

    def _nodes(self, nodes: list[Any]) -> bool:
        """Write the nodes, and give False if they end by raising."""
        position = 0
        while position < len(nodes):
            node, position = nodes[position], position + 1
            kind = node.kind()
            if kind in ("prim::Constant", "prim::ConstantMKLDNNTensor"):
                self._constants[node.output().unique()] = node
                continue
            self._source.remark = "".join(places_in(node.sourceRange())[:1])
            if kind == "prim::RaiseException":
                self._raise(node)
                return False
            if (
                kind == "prim::Enter"
                and (end := analysis.exit_of(node, nodes, position)) is not None
            ):
                if not self._with(node, nodes[position:end], nodes[end]):
                    return False
                position = end + 1
            elif kind == "prim::If":
                if not self._if(node):
                    return False
            elif kind == "prim::Loop":
                self._loop(node)
            else:
                self._statement(node)
        return True

    def _raise(self, node: Any) -> None:
        message, *rest = map(self._use, node.inputs())
        text, path = message.text, rest[0].value if rest else None
        cls = exception_class(path) if isinstance(path, str) else RuntimeError
        if path is None and str(message.value).startswith(_ASSERTION):
            cls, text = AssertionError, ascii(str(message.value).removeprefix(_ASSERTION))
        elif path is None and (joined := node.inputsAt(0).node()).kind() == "aten::add":
            prefix, detail = map(self._use, joined.inputs())
            if prefix.value == _ASSERTION:
                cls, text = AssertionError, detail.text
        elif path is None and (bare := _BARE_RAISE.search(node.sourceRange())):
            cls = exception_class(f"builtins.{bare[1]}")
        self._source.line(f"raise {self._source.call(cls, text)}")

    def _with(self, enter: Any, body: list[Any], leave: Any) -> bool:
        if library_class(enter.input().type()) is not None:
            self._bind(enter.output(), "None")
            with self._source.block(f"with {self._use(enter.input()).text}"):
                return self._nodes(body)
        self._statement(enter)
        with self._source.block("try"):
            ends = self._nodes(body)
        with self._source.block("finally"):
            self._statement(leave)
        return ends

    def _branch(self, block: Any, names: Sequence[str]) -> bool:
        if ends := self._nodes(list(block.nodes())):
            outputs = list(block.outputs())
            if self._nesting and self._nesting[0] in list(block.nodes()):
                made, dropped = self._nesting
                mask = made.inputsAt(1).node().input()
                outputs = [mask if it.unique() == dropped.unique() else it for it in outputs]
            self._assign(names, outputs)
        return ends

    def _if(self, node: Any) -> bool:
        source, (then, otherwise) = self._source, node.blocks()
        condition, names = self._use(node.input()).text, self._variables(node.outputs())
        if analysis.raises(otherwise):
            then, otherwise, condition = otherwise, then, f"not {condition}"
        with source.block(f"if {condition}"):
            ends = self._branch(then, names)
        # Python limits the depth of indentation, so a chain of checks is kept flat.
        if not ends or not (names or list(otherwise.nodes())):
            return self._branch(otherwise, names)
        with source.block("else"):
            self._branch(otherwise, names)
        return True

    def _loop(self, node: Any) -> None:
        source, body = self._source, next(node.blocks())
        trips, start, *initial = node.inputs()
        counter, *carried = body.inputs()
        names = self._variables(carried)
        self._assign(names, initial)
        for result, name in zip(node.outputs(), names, strict=True):
            self._bind(result, name)
        most, again = self._use(trips), next(body.outputs())
        (index,) = self._variables([counter])
        is_counted = all(analysis.is_true(value) for value in (start, again))
        if is_counted and most.value != INT_MAX:
            with source.block(f"for {index} in {source.call(range, most.text)}"):
                if self._nodes(list(body.nodes())):
                    self._assign(names, list(body.outputs())[1:])
            return
        go = source.assign(self._use(start).text, "go")
        if most.value != INT_MAX:
            heading = f"for {index} in {source.call(range, f'{most.text} if {go} else 0')}"
        else:
            heading = f"while {go}"
            if counter.uses():
                source.line(f"{index} = 0")
        with source.block(heading):
            if not self._nodes(list(body.nodes())):
                return
            self._assign([go, *names], body.outputs())
            if most.value != INT_MAX:
                with source.block(f"if not {go}"):
                    source.line("break")
            elif counter.uses():
                source.line(f"{index} += 1")

    def _statement(self, node: Any) -> None:
        source, kind, results = self._source, node.kind(), list(node.outputs())
        if kind == "prim::Uninitialized":
            self._bind(results[0], analysis.ZEROS.get(results[0].type().kind(), "None"))
        elif kind == "prim::SetAttr":
            (owner, value), name = self._texts(node), python_name(node.s("name"))
            plain = f"{owner}.{name} = {value}"
            source.line(
                plain if is_identifier(name) else source.call(setattr, owner, ascii(name), value)
            )
        elif kind in operators.UPDATES and node.inputsAt(0).type().kind() != "TensorType":
            container, *rest = self._texts(node)
            target = container if container.isidentifier() else source.assign(container, "items")
            source.line(operators.UPDATES[kind].format(target, *rest))
            for result in results:
                self._bind(result, target)
        elif kind in ("prim::TupleUnpack", "prim::ListUnpack"):
            (whole,) = self._texts(node)
            source.line(f"{tuple_of(self._variables(results))} = {whole}")
        else:
            expression = self._expression(node)
            names = ", ".join(self._variables(results))
            source.line(f"{names} = {expression}" if names else expression)
            self._note_size(node)

    def _expression(self, node: Any) -> str:
        source, known = self._source, self._definitions.types
        match node.kind():
            case "prim::GetAttr":
                return source.attribute(self._texts(node)[0], python_name(node.s("name")))
            case "prim::CallFunction":
                return source.call(self._definitions.callee(node), *self._texts(node, 1))
            case "prim::CallMethod":
                return self._method_call(node, node.s("name"))
            case "prim::Enter":
                return self._method_call(node, "__enter__")
            case "prim::Exit":
                return self._method_call(node, "__exit__", "None", "None", "None")
            case "prim::CreateObject":
                if (cls := library_class(node.output().type())) is torch.no_grad:
                    return source.call(cls)
                cls = cls or known.class_of(node.output().type())
                return f"{source.refer(object)}.__new__({source.refer(cls)})"
            case "prim::ListConstruct":
                return f"[{', '.join(self._texts(node))}]"
            case "prim::TupleConstruct":
                cls, items = known.named_tuple(node.output().type()), self._texts(node)
                return tuple_of(items) if cls is None else source.call(cls, *items)
            case "prim::DictConstruct":
                items = self._texts(node)
                return f"{{{', '.join(map('{}: {}'.format, items[::2], items[1::2]))}}}"
            case "prim::isinstance":
                (value,) = self._texts(node)
                return " or ".join(self._has_type(value, kind) for kind in node.tys("types"))
            case "prim::fork" | "prim::awaitable":
                body = translated(self._definitions, self._title, node.g("Subgraph"))
                start = torch.jit.fork if node.kind() == "prim::fork" else _JIT._awaitable
                return source.call(start, source.refer(body), *self._texts(node))
            case "aten::_nested_tensor_from_mask" if self._nesting:
                x, kept, *_ = self._texts(node)
                source.line(f"{self._kept} = {source.call(Builtins.unpadded, kept)}")
                return x
            case "aten::to_padded_tensor" if self._nesting:
                x, padding, *_ = self._texts(node)
                return source.call(Builtins.padded, x, self._kept, padding)
            case "prim::PythonOp":
                return self._python_call(node)
            case "aten::__is__" | "aten::__isnot__" if self._title in _ATTENTION and all(
                value.type().kind() == "TensorType" for value in node.inputs()
            ):
                is_same = source.call(Builtins.is_known_same, *self._texts(node))
                return is_same if node.kind() == "aten::__is__" else f"not {is_same}"
            case "aten::Int" | "aten::ScalarImplicit" if node.input().unique() in self._sizes:
                return self._sizes[node.input().unique()]
        operands = [self._operand(value) for value in node.inputs()]
        if (convert := autocast.conversion_for(node)) is not None:
            operands = [self._converted(it, convert) for it in operands]
        return operators.spelled(source, node, operands)

    def _converted(self, operand: Operand, convert: Callable[..., object]) -> Operand:
        if operand.kind != "TensorType":
            return operand
        call, text = self._source.call, operand.text
        return replace(
            operand, text=f"({call(convert, text)} if {call(autocast.may_convert)} else {text})"
        )

    def _operand(self, value: Any) -> Operand:
        """A list of constants is a constant too, which may be the parameter's default."""
        found, node = self._use(value), value.node()
        if node.kind() == "prim::ListConstruct" and len(value.uses()) == 1:
            items = [self._use(item) for item in node.inputs()]
            if all(item.is_constant and item.kind == "IntType" for item in items):
                return replace(found, is_constant=True, value=[item.value for item in items])
        return found

    def _has_type(self, value: str, kind: Any) -> str:
        if kind.kind() == "IntType":
            return self._source.call(Builtins.is_int, value)
        annotation = self._source.refer(self._definitions.types.annotation(kind), "annotation")
        return self._source.call(markers.has_type, value, annotation)

    def _method_call(self, node: Any, name: str, *extra: str) -> str:
        kind, (owner, *args) = node.inputsAt(0).type(), [*self._texts(node), *extra]
        if library_class(kind) is autocast.Block and name == "__init__":
            # Each device's own subclass takes `enabled` and then `dtype`.
            if (device := path_of(kind).split(".")[1]) != "amp":
                args = [self._source.literal(device), args[1], args[0]]
            return self._source.call(autocast.Block.__init__, owner, *args[:3])
        if library_class(kind) is not None:
            is_context = name in ("__enter__", "__exit__")
            return call_of(f"{owner}.{name}", args) if is_context else "None"
        is_native = kind.annotation_str.startswith("__torch__.torch.classes.")
        if is_native or kind.kind() == "InterfaceType" or is_module_type(kind):
            given = list(node.inputs())[1:]
            shares = not is_native and any(copies.is_copied(it.type()) for it in given)
            callee = copies.sharing_name(name) if shares else python_name(name)
            return call_of(self._source.attribute(owner, callee), args)
        # The caller's own class may stand in for the file's, whose method is the one to run.
        return self._source.call(self._definitions.method(kind, name), owner, *args)

    def _python_call(self, node: Any) -> str:
        given, fixed = iter(self._texts(node)), map(self._source.literal, node.scalar_args())
        args = [next(fixed if letter == "c" else given) for letter in node.cconv()]
        if node.inputsSize() and is_module_type(node.inputsAt(0).type()):
            return call_of(self._source.attribute(args[0], python_name(node.pyname())), args[1:])
        return self._source.call(node.pyobj(), *args)

    def _size_in(self, value: Any) -> str | None:
        found = self._copy(value)
        if found.kind == "IntType":
            return found.text
        known = found.value
        if isinstance(known, torch.Tensor) and known.dtype == torch.int64 and not known.ndim:
            return self._source.literal(known.item())
        return self._sizes.get(value.unique())

    def _note_size(self, node: Any) -> None:
        """Compute a traced size as an int too, so that it stays known where the shapes are."""
        inputs = list(node.inputs())
        is_start = node.kind() == "prim::NumToTensor"
        if not is_start and not any(value.unique() in self._sizes for value in inputs[:2]):
            return
        options = tuple(self._copy(value).value for value in inputs[2:])
        known = (it for key, it in _ON_SIZES.items() if key == (node.kind(), options))
        template = "{}" if is_start else next(known, None)
        sizes = [self._size_in(value) for value in inputs[:2]] if template else [None]
        if template and all(sizes) and not any(map(analysis.may_write, node.output().uses())):
            divide = self._source.refer(Builtins.truncated_divide)
            size = self._source.assign(template.format(*sizes, truncated=divide), "size")
            self._sizes[node.output().unique()] = size


def _hint(value: Any) -> str:
    name = re.sub(r"\.\d+$", "", value.debugName())
    return f"v{name}" if name.isdigit() else name
