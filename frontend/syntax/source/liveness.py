"""Which local variables may still be read, so that joins carry only those."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorscript.frontend.syntax.source.scopes import bound_names, own_nodes, read_names

Names = frozenset[str]
_NOTHING: Names = frozenset()


@dataclass(frozen=True)
class _Jumps:
    """What is live where a `break`, a `continue` or an exception would go."""

    on_break: Names = _NOTHING
    on_continue: Names = _NOTHING
    always: Names = _NOTHING


def _surely_bound(targets: Sequence[ast.expr]) -> set[str]:
    names = set()
    for target in targets:
        if isinstance(target, ast.Name):
            names.add(target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            names |= _surely_bound(target.elts)
    return names


def _reads(*nodes: ast.AST | None) -> Names:
    return frozenset(read_names(own_nodes(filter(None, nodes))))


class Liveness:
    """The local variables that are live after each statement of a function."""

    def __init__(self, body: Sequence[ast.stmt], always: Names) -> None:
        self.after: dict[ast.stmt, Names] = {}
        # Between two trips of a loop: before a `for` takes its item, or a `while` tests.
        self.between_trips: dict[ast.stmt, Names] = {}
        self._heads: dict[ast.stmt, Names] = {}
        self._assigned: dict[ast.stmt, list[str]] = {}
        self._block(body, always, _Jumps(always=always))

    def assigned(self, statement: ast.stmt) -> list[str]:
        if statement not in self._assigned:
            self._assigned[statement] = bound_names(own_nodes([statement]))
        return self._assigned[statement]

    def _block(self, block: Sequence[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        for statement in reversed(block):
            self.after[statement] = live | jumps.always
            live = self._before(statement, live, jumps) | jumps.always
        return live

    def _before(self, node: ast.stmt, live: Names, jumps: _Jumps) -> Names:
        match node:
            case ast.Assign():
                return (live - _surely_bound(node.targets)) | _reads(node)
            case ast.AnnAssign() if node.value is not None:
                return (live - _surely_bound([node.target])) | _reads(node)
            case ast.Return() | ast.Raise():
                return _reads(node)
            case ast.Break():
                return jumps.on_break
            case ast.Continue():
                return jumps.on_continue
            case ast.If():
                arms = self._block(node.body, live, jumps) | self._block(node.orelse, live, jumps)
                return arms | _reads(node.test)
            case ast.For() | ast.While():
                return self._loop(node, live, jumps)
            case ast.With():
                inside = replace(jumps, always=jumps.always | live)
                return self._block(node.body, live, inside) | _reads(*node.items)
            case ast.Try():
                return self._try(node, live, jumps)
            case ast.Match():
                found = live | _reads(node.subject)
                for case in node.cases:
                    found |= self._block(case.body, live, jumps) | _reads(case.pattern, case.guard)
                return found
        return live | _reads(node)

    def _loop(self, node: ast.For | ast.While, live: Names, jumps: _Jumps) -> Names:
        is_for = isinstance(node, ast.For)
        header = _reads(node.target if isinstance(node, ast.For) else node.test)
        bound = _surely_bound([node.target]) if isinstance(node, ast.For) else set()
        head = self._block(node.orelse, live, jumps) | header | jumps.always
        # The sets only grow. Starting afresh would double the passes at each level of a nest.
        head |= self._heads.get(node, _NOTHING)
        while True:
            inside = self._block(node.body, head, replace(jumps, on_break=live, on_continue=head))
            if inside - bound <= head:
                break
            head |= inside - bound
        self._heads[node] = head
        # A `while` loop is staged with its test at the end, so the body's needs are carried too.
        self.between_trips[node] = head if is_for else head | inside
        return head | _reads(node.iter if isinstance(node, ast.For) else None)

    def _try(self, node: ast.Try, live: Names, jumps: _Jumps) -> Names:
        if node.finalbody:
            final = self._block(node.finalbody, live | jumps.on_break | jumps.on_continue, jumps)
            live, jumps = final, replace(jumps, always=jumps.always | _reads(*node.finalbody))
            # The ways through the statement join before its `finally` runs.
            self.after[node] |= final
        caught = _NOTHING
        for handler in node.handlers:
            caught |= self._block(handler.body, live, jumps) | _reads(handler.type)
        rest = self._block(node.orelse, live, jumps)
        return self._block(node.body, rest, replace(jumps, always=jumps.always | caught)) | caught
