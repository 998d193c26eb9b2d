"""Prints functions as LLVM text, in units that are compiled and cached one by one.

A unit calls its own function `@f0`, and numbers the symbols that it uses in the order of their
first use. So equal code has equal text, whatever it is called and whatever it calls.
"""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tensorscript.backends.native.tir.instructions import FunctionPrinter
from tensorscript.backends.native.tir.llvm import BODY_SUFFIX, Entry, Source
from tensorscript.backends.native.tir.memory import CACHE_LINE
from tensorscript.backends.native.tir.nodes import (
    Data,
    Definition,
    Node,
)
from tensorscript.backends.native.tir.snippets import llvm_type
from tensorscript.backends.native.tir.ssa import SsaPrinter

# Our loops are vectorised already. LLVM's attempts would only cost time.
_METADATA = """\
!0 = !{!"branch_weights", i32 999, i32 1}
!1 = !{!"branch_weights", i32 1, i32 1}
!2 = !{!"branch_weights", i32 1, i32 999}
!3 = !{!"llvm.loop.vectorize.width", i32 1}
!4 = !{!"llvm.loop.interleave.count", i32 1}
!5 = !{!"llvm.loop.unroll.disable"}"""
_FIRST_LOOP = 6


class _Effort(enum.Enum):
    """How much of LLVM a unit goes through."""

    COLD = enum.auto()  # the quickest code generator
    DIRECT = enum.auto()  # the full code generator
    OPTIMISED = enum.auto()  # the optimiser, and then the full code generator


@dataclass(frozen=True)
class Unit:
    """LLVM text, the module's symbol for each name in it, and the variables that it uses."""

    source: Source
    symbols: Mapping[str, str]
    variables: Sequence[Data] = ()


def with_inlined(definition: Definition, functions: Mapping[str, Definition]) -> list[Definition]:
    """A function, and then the inline ones that it reaches."""
    found = [definition]
    for caller in found:
        callees = (functions[symbol] for symbol in caller.callees)
        found += [callee for callee in callees if callee.is_inline and callee not in found]
    return found


def unit_of(definitions: Sequence[Definition], functions: Mapping[str, Definition]) -> Unit:
    """The unit of some functions, which is cold if the first is. Only loops get the optimiser."""
    if definitions[0].is_cold:
        return _UnitPrinter(functions, is_whole=False).unit(definitions, _Effort.COLD)
    printed = (it for definition in definitions for it in with_inlined(definition, functions))
    if all(it.is_direct or not it.has_loops for it in printed):
        unit = _UnitPrinter(functions, is_whole=False).unit(definitions, _Effort.DIRECT)
        # The optimiser's module has the conversions of float16 that a processor may lack.
        if "half" not in unit.source.text:
            return unit
    return _UnitPrinter(functions, is_whole=False).unit(definitions, _Effort.OPTIMISED)


def whole_unit(definitions: Sequence[Definition], functions: Mapping[str, Definition]) -> Unit:
    """One unit that needs no other. Its exported functions have their own names."""
    return _UnitPrinter(functions, is_whole=True).unit(definitions, _Effort.OPTIMISED)


def variables_unit(variables: Iterable[Data]) -> Unit:
    ordered = sorted(variables, key=lambda data: data.symbol)
    return Unit(Source("\n".join(_variable(data, data.symbol) for data in ordered)), {})


def _variable(data: Data, name: str) -> str:
    linkage = "weak hidden" if data.is_linked else "hidden"
    return f"@{name} = {linkage} global [{data.size} x i8] zeroinitializer, align {CACHE_LINE}"


class _UnitPrinter:
    def __init__(self, functions: Mapping[str, Definition], is_whole: bool) -> None:
        self.functions, self.is_whole = functions, is_whole
        self.names: dict[str | Data, str] = {}
        self.symbols: dict[str, str] = {}
        self.variables: list[Data] = []
        self.globals: dict[str, str] = {}
        self.inlined: list[Definition] = []
        self.loops: list[str] = []
        self.has_polynomials = False

    def unit(self, definitions: Sequence[Definition], effort: _Effort) -> Unit:
        lines, entries, is_optimised = [], [], effort is _Effort.OPTIMISED
        names = [self._outer_name(definition) for definition in definitions]
        for definition, name in zip(definitions, names, strict=True):
            printer = (SsaPrinter if effort is _Effort.DIRECT else FunctionPrinter)(
                self, definition
            )
            lines += printer.lines(f"dso_local i32 @{name + BODY_SUFFIX if is_optimised else name}")
            params = tuple((param.dtype, param.lanes) for param in definition.params)
            entries.append(Entry(name, params, printer.can_fail))
        for definition in self.inlined:
            head = f"internal i32 @{self.names[definition.symbol]}"
            lines += FunctionPrinter(self, definition).lines(head)
        if not is_optimised:
            for name in names:
                self.globals.pop(name, None)
        text = "\n".join([*self.globals.values(), *lines, _METADATA, *self.loops])
        # The quick code generator fuses nothing, and a math function must round alike everywhere.
        is_quick = effort is _Effort.COLD and not self.has_polynomials
        source = Source(text, tuple(entries) if is_optimised else (), is_quick)
        return Unit(source, self.symbols, self.variables)

    def _outer_name(self, definition: Definition) -> str:
        if definition.symbol not in self.names:
            keeps_name = self.is_whole and definition.is_exported
            name = definition.symbol if keeps_name else f"f{len(self.names)}"
            self.names[definition.symbol], self.symbols[name] = name, definition.symbol
        return self.names[definition.symbol]

    def function(self, symbol: str) -> str:
        definition = self.functions[symbol]
        if definition.is_inline:
            if symbol not in self.names:
                self.names[symbol] = f"inline{len(self.names)}"
                self.inlined.append(definition)
        elif (name := self._outer_name(definition)) not in self.globals:
            params = ", ".join(llvm_type(it.dtype, it.lanes) for it in definition.params)
            self.globals[name] = f"declare dso_local i32 @{name}({params}) nounwind"
        return f"@{self.names[symbol]}"

    def data(self, data: Data) -> str:
        if data not in self.names:
            name = self.names[data] = f"data{len(self.names)}"
            if data.content is not None:
                escaped = "\\" + data.content.hex("\\") if data.content else ""
                array = f'[{data.size} x i8] c"{escaped}", align {CACHE_LINE}'
                self.globals[name] = f"@{name} = private constant {array}"
            elif self.is_whole:
                self.globals[name] = _variable(data, name)
            else:
                self.globals[name] = f"@{name} = external hidden global i8, align {CACHE_LINE}"
                self.symbols[name] = data.symbol
                self.variables.append(data)
        return f"@{self.names[data]}"

    def extern(self, node: Node) -> str:
        name: str = node.detail
        if name not in self.globals:
            params = ", ".join(llvm_type(it.dtype, it.lanes) for it in node.operands)
            result = llvm_type(node.dtype, node.lanes)
            self.globals[name] = f"declare {result} @{name}({params}) nounwind"
        return f"@{name}"

    def new_loop(self, may_unroll: bool) -> str:
        name = f"!{_FIRST_LOOP + len(self.loops)}"
        self.loops.append(f"{name} = distinct !{{{name}, !3, !4{'' if may_unroll else ', !5'}}}")
        return name
