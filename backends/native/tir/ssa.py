"""Prints a function in the form that LLVM's code generator wants, so that it needs no optimiser.

Variables become registers and phi nodes, and inline callees are printed in place. Control flow
is structured, so one walk finds the phi nodes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tensorscript.backends.native.tir.instructions import ODDS, FunctionPrinter, Symbols, count_uses
from tensorscript.backends.native.tir.nodes import Definition, Node
from tensorscript.backends.native.tir.snippets import llvm_type


@dataclass
class _Join:
    """A label, the variables that may differ there, and their values on each edge that comes."""

    label: str
    variables: list[Node]
    edges: list[tuple[str, list[str]]] = field(default_factory=list)

    def phi(self, name: str, number: int) -> str:
        variable = self.variables[number]
        pairs = ", ".join(f"[{values[number]}, %{label}]" for label, values in self.edges)
        return f"{name} = phi {llvm_type(variable.dtype, variable.lanes)} {pairs}"


class SsaPrinter(FunctionPrinter):
    def __init__(self, unit: Symbols, definition: Definition) -> None:
        super().__init__(unit, definition)
        self.current: str | None = "entry"  # the label of the block; None where nothing runs
        self.values: dict[Node, str] = {}  # of the variables
        self.assigned: dict[Node, dict[Node, None]] = {}
        self.breaks: list[_Join] = []
        self.returns: list[_Join] = []
        self.inlined: set[Definition] = set()

    def lines(self, head: str) -> list[str]:
        self.block(self.definition.body)
        params = self.listed(self.definition.params)
        end = "ret i32 0\n}" if self.current else "}"
        return [f"define {head}({params}) nounwind {{\nentry:", *self.slots, *self.out, end]

    def node(self, node: Node) -> None:
        if self.current:
            super().node(node)

    def _outer_variables(self, statement: Node) -> dict[Node, None]:
        """Those that a statement assigns, and that are declared before it."""
        if statement not in self.assigned:
            found: dict[Node, None] = {}
            for body in statement.bodies:
                for node in body.nodes:
                    if node.op == "assign":
                        found[node.operands[0]] = None
                    elif node.bodies:
                        found |= self._outer_variables(node)
            self.assigned[statement] = {
                it: None for it in found if it.block not in statement.bodies
            }
        return self.assigned[statement]

    def _new_join(self, variables: Iterable[Node]) -> _Join:
        return _Join(self.label(), [*variables])

    def _add_edge(self, join: _Join) -> None:
        assert self.current
        join.edges.append((self.current, [self.values[it] for it in join.variables]))

    def _jump(self, join: _Join) -> None:
        if self.current:
            self._add_edge(join)
            self.out.append(f"br label %{join.label}")
            self.current = None

    def _begin(self, label: str) -> None:
        self.out.append(f"{label}:")
        self.current = label

    def _arrive(self, join: _Join) -> None:
        if not join.edges:
            return
        self._begin(join.label)
        for number, variable in enumerate(join.variables):
            name = join.edges[0][1][number]
            if any(values[number] != name for _, values in join.edges):
                self.out.append(join.phi(name := self.register(), number))
            self.values[variable] = name

    def variable(self, node: Node, name: str, kind: str) -> None:
        pass

    def read(self, node: Node, name: str, kind: str) -> None:
        self.names[node] = self.values[node.operands[0]]

    def assign(self, node: Node, name: str, kind: str) -> None:
        variable, value = node.operands
        self.values[variable] = self.name(value)

    def branch(self, node: Node, name: str, kind: str) -> None:
        (test,) = node.operands
        if test.block is None:
            super().branch(node, name, kind)
            return
        labels = [self.label() for _ in node.bodies]
        end = self._new_join(self._outer_variables(node))
        before = {it: self.values[it] for it in end.variables}
        targets = f"label %{labels[0]}, label %{[*labels, end.label][1]}"
        self.out.append(f"br {self.typed(test)}, {targets}, !prof {ODDS[node.detail]}")
        if len(labels) == 1:
            self._add_edge(end)
        for label, body in zip(labels, node.bodies, strict=True):
            self._begin(label)
            self.values |= before
            self.block(body)
            self._jump(end)
        self._arrive(end)

    def forever(self, node: Node, name: str, kind: str) -> None:
        head = self._new_join(self._outer_variables(node))
        self.breaks.append(self._new_join(head.variables))
        self._jump(head)
        self._begin(head.label)
        names, start = [self.register() for _ in head.variables], len(self.out)
        self.values.update(zip(head.variables, names, strict=True))
        self.block(node.bodies[0])
        self._jump(head)
        self.out[start:start] = [head.phi(it, number) for number, it in enumerate(names)]
        self._arrive(self.breaks.pop())

    def leave_loop(self, node: Node, name: str, kind: str) -> None:
        self._jump(self.breaks[-1])

    def leave_function(self, node: Node, name: str, kind: str) -> None:
        status = "0" if node.detail else "-1"
        if self.returns:
            self._return(status)
        else:
            self.out.append(f"ret i32 {status}")
            self.current = None

    def _return(self, status: str) -> None:
        """Leave an inline callee. Its call stands for a variable that holds the status."""
        self.values[self.returns[-1].variables[0]] = status
        self._jump(self.returns[-1])

    def call(self, node: Node, name: str, kind: str) -> str | None:
        callee = self.unit.functions[node.detail]
        if not callee.is_inline:
            return super().call(node, name, kind)
        if callee not in self.inlined:
            self.inlined.add(callee)
            count_uses(callee.body, self.uses)
        self.names.update(zip(callee.params, map(self.name, node.operands), strict=True))
        self.returns.append(self._new_join([node]))
        self.block(callee.body)
        self._return("0")
        self._arrive(self.returns.pop())
        self.names[node] = self.values[node]
        return None
