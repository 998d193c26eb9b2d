"""The header of a library, and the C function of each method."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tensorscript.archive.contents import MethodContents
from tensorscript.c_library.c_text import Names, comment, identifier, word
from tensorscript.c_library.c_types import CType, CTypes, LeafUse, Site, Tables
from tensorscript.driver.build import parse_method
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature import specs
from tensorscript.ir.types import ListType

_OWN_NAMES = ("model", "error", "open", "open_mapped", "close", "free", "H")
_HEADER = """\
// The C interface of lib{name}.so, written by tensorscript.
//
// A function gives NULL, or an error. Arguments stay the caller's, and only a mutable tensor is
// written. Each error, and each result that is a pointer, is the caller's to give to {name}_free.
// Strides count elements, and NULL stands for C order, which every result has. Text is UTF-8.

#ifndef {name}_H
#define {name}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

// The weights and one state. Calls on one model take turns.
typedef struct {name}_model {name}_model;

typedef struct {{
    const char *type;  // the name of Python's exception, such as "ValueError"
    const char *message;
    const char *file;  // where the program raised it, or NULL
    int line;
}} {name}_error;

// `weights` is a path, or NULL for the file beside the library. A process's models share one
// copy of it.
{name}_error *{name}_open(const char *weights, {name}_model **model);
// Maps the file, so that processes share it too. It must stay as it is until the model is closed.
{name}_error *{name}_open_mapped(const char *weights, {name}_model **model);
void {name}_close({name}_model *model);
// Frees an error, or a result with all that it points to. Either may outlive its model.
void {name}_free(const void *error_or_result);

{declarations}

#ifdef __cplusplus
}}
#endif

#endif
"""
_STREAM = """\
// One call, which runs only as its items are asked for. The data of its tensor arguments must last
// until it is closed. One thread at a time may use it, and it may outlive its model.
typedef struct {type} {type};
{opening};
// Once the stream has ended, with or without an error, `*has_item` is false.
{functions[next]};{result}
// Runs the `finally` clauses that are open, and frees the stream. Call it for every stream.
{functions[close]};"""


@dataclass(frozen=True)
class Stream:
    """The C side of a method that gives a generator: a type, and a function for each action."""

    type_name: str
    item: CType
    sent: CType
    symbols: dict[str, str]


@dataclass(frozen=True)
class Function:
    """The C function of one method. A parameter or a result that is a constant is left out."""

    symbol: str
    method: MethodContents
    parameters: list[tuple[str, CType]]
    result: CType
    named_sizes: int
    stream: Stream | None


class Interface:
    """A library's C API: its types, and a function for each method."""

    def __init__(self, name: str, methods: Mapping[str, MethodContents]) -> None:
        self.name, self.tables = name, Tables()
        names = Names(*(f"{name}_{own}" for own in _OWN_NAMES))
        symbols = {key: names.new(f"{name}_{word(key)}") for key in methods}
        self._names, self.types = names, CTypes(name, names, self.tables)
        self.functions = {key: self._function(symbols[key], it) for key, it in methods.items()}
        declarations, self.types.declarations = self.types.declarations, []
        for key, function in self.functions.items():
            signature = function.method.signature
            described = key + str(signature).removeprefix(signature.name)
            declarations.append(f"{comment(described)}\n{self._declaration(function)}")
        self.header = _HEADER.format(name=name, declarations="\n\n".join(declarations))

    def _function(self, symbol: str, method: MethodContents) -> Function:
        site = Site(symbol.removeprefix(f"{self.name}_"), _uses_of_arguments(method))
        parameters = [
            (it.name, self.types.of(it.spec, site.within(word(it.name))))
            for it in method.signature.parameters
        ]
        spec, stream = method.signature.result, None
        if isinstance(spec, specs.Stream):
            stream = self._stream(symbol, site.name, spec)
            spec = spec.value
        result = self.types.of(spec, Site(f"{site.name}_result"))
        return Function(symbol, method, parameters, result, len(site.named_sizes), stream)

    def _stream(self, symbol: str, label: str, spec: specs.Stream) -> Stream:
        if spec.is_optional:
            raise CompileError(
                f"{label} returns a generator on only some calls, which a C function cannot",
                "Make the two kinds of call two methods.",
            )
        new = self._names.new
        symbols = {it: new(f"{symbol}_{it}") for it in ("next", "close")}
        if spec.value.leaves:
            symbols["result"] = new(f"{symbol}_returned")
        type_name = new(f"{symbol}_stream")
        item = self.types.of(spec.item, Site(f"{label}_item"))
        return Stream(type_name, item, self.types.of(spec.sent, Site(f"{label}_sent")), symbols)

    def _declaration(self, function: Function) -> str:
        if function.stream is None:
            return f"{self.prototype(function)};"
        found = self.stream_prototypes(function)
        result = found.get("result", "")
        return _STREAM.format(
            type=function.stream.type_name,
            opening=self.prototype(function),
            functions=found,
            result=result and f"\n// Takes what the generator has returned.\n{result};",
        )

    def stream_prototypes(self, function: Function) -> dict[str, str]:
        """The functions that take a stream, by their actions."""
        stream = function.stream
        assert stream is not None
        others = {
            "next": ["bool *has_item", *_place_for(stream.item, "item")],
            "result": _place_for(function.result, "result"),
            "close": [],
        }
        first = f"{stream.type_name} *stream"
        return {
            action: f"{self.name}_error *{symbol}({', '.join([first, *others[action]])})"
            for action, symbol in stream.symbols.items()
        }

    def parameter_names(self, function: Function) -> list[str]:
        types = [it.spelling or "" for _, it in function.parameters]
        local = Names("model", "result", function.result.spelling or "", *types)
        return [local.new(identifier(name)) for name, it in function.parameters if it.spelling]

    def prototype(self, function: Function, names: list[str] | None = None) -> str:
        types = [it for _, it in function.parameters if it.spelling]
        listed = [f"{self.name}_model *model"]
        listed += map(CType.declare, types, names or self.parameter_names(function))
        if function.stream is not None:
            listed.append(f"{function.stream.type_name} **result")
        else:
            listed += _place_for(function.result, "result")
        return f"{self.name}_error *{function.symbol}({', '.join(listed)})"

    def arguments_of(self, function: Function) -> CType:
        """A private struct of all the parameters."""
        spec = specs.Tuple(tuple(it.spec for it in function.method.signature.parameters))
        return self.types.struct_of(spec, "TUPLE", "arguments", function.parameters)


def _place_for(given: CType, name: str) -> list[str]:
    """The parameter through which a function gives a value, unless that is a constant."""
    stars = "*" if given.is_number or given.is_pointer else "**"
    return [given.declare(stars + name)] if given.spelling else []


def _uses_of_arguments(method: MethodContents) -> Iterator[LeafUse]:
    graph = parse_method(method)
    aliases = AliasDb(graph)
    written = {
        (root, isinstance(op.operands[0].type, ListType))
        for op in graph.module.walk()
        if isinstance(op, ops.Op) and op.WRITES
        for root in aliases.roots(op.operands[0])
    }
    for position, value in enumerate(graph.inputs):
        is_dense, is_apart = position in graph.schema.contiguous, position in graph.schema.apart
        yield LeafUse((value, False) in written, (value, True) in written, is_dense, is_apart)
