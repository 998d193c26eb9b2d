"""One walk in program order that folds constants and applies the local rules."""

from collections.abc import Iterable

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit.structure import terminator
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import INT
from tensorscript.passes.canonical import branches, flags
from tensorscript.passes.canonical.algebra import Algebra
from tensorscript.passes.canonical.folding import Folder
from tensorscript.passes.rewriter import Rewriter, always_fails, ends_in_failure

# The bools and ints that the branches around a place, and the checks before it, have fixed.
Known = dict[SSAValue, int]


def simplify(graph: Graph, *, constants_only: bool = False) -> bool:
    """Simplify the graph in place, and tell whether anything changed.

    `constants_only` leaves out algebra and restructuring.
    """
    rewriter = Rewriter(graph)
    walk = _Walk(rewriter, constants_only)
    for function in graph.functions.values():
        walk.block(function.body.block, ())
    for check in walk.checks:
        if check.get_toplevel_object() is graph.module:
            flags.advance_check(check, rewriter)
    return rewriter.finish()


class _Walk:
    def __init__(self, rewriter: Rewriter, constants_only: bool) -> None:
        self._rewriter = rewriter
        self._constants_only = constants_only
        self._folder = Folder(rewriter)
        self._algebra = Algebra(rewriter, self._folder)
        self._known: Known = {}
        self.checks: list[ops.CheckOp] = []

    def block(self, block: Block, assumed: Iterable[tuple[SSAValue, int]]) -> None:
        outer_count = len(self._known)
        self._assume(assumed)
        op = block.first_op
        while op is not None:
            previous = op.prev_op
            if self._rewrite(op):
                # What has taken its place is next.
                op = previous.next_op if previous else block.first_op
                continue
            if always_fails(op):
                self._rewriter.cut_after(op)
                break
            op = op.next_op
        while len(self._known) > outer_count:
            self._known.popitem()

    def _assume(self, facts: Iterable[tuple[SSAValue, int]]) -> None:
        for value, number in facts:
            self._known.setdefault(value, number)

    def _rewrite(self, op: Operation) -> bool:
        for index, operand in enumerate(op.operands):
            # A yielded int stays as it is, so that both sides of a branch may agree on it.
            if operand in self._known and not (isinstance(op, ops.YieldOp) and operand.type == INT):
                constant = Builder.before(op).operand(self._known[operand])
                self._rewriter.set_operand(op, index, constant)
        if isinstance(op, ops.ValueOp):
            return self._value(op)
        if isinstance(op, ops.CheckOp):
            if ops.constant_number(op.condition):
                self._rewriter.erase(op)
                return True
            self._assume(branches.implied(op.condition, True))
            if not self._constants_only:
                self.checks.append(op)
        elif isinstance(op, ops.IfOp):
            return self._branch(op)
        elif isinstance(op, ops.LoopOp):
            if branches.skip_empty_loop(op, self._rewriter):
                return True
            self.block(op.body.block, ())
            return not self._constants_only and branches.simplify_loop(op, self._rewriter)
        elif isinstance(op, ops.CompositeOp):
            return self._composite(op)
        elif isinstance(op, ops.ForkOp):
            self.block(op.body.block, ())
        return False

    def _value(self, op: ops.ValueOp) -> bool:
        found = self._folder.fold(op)
        if found is None and not self._constants_only:
            found = self._algebra.simplify(op)
        if found is None:
            self._folder.note(op)
            return False
        self._rewriter.replace(op, [found])
        return True

    def _branch(self, op: ops.IfOp) -> bool:
        if branches.take_constant_branch(op, self._rewriter):
            return True
        self.block(op.then.block, branches.implied(op.condition, True))
        self.block(op.otherwise.block, branches.implied(op.condition, False))
        rules = () if self._constants_only else (branches.simplify_branch, flags.thread_next_branch)
        if any(rule(op, self._rewriter) for rule in rules):
            return True
        for region, truth in ((op.then, False), (op.otherwise, True)):
            if ends_in_failure(region.block):
                self._assume(branches.implied(op.condition, truth))
        return False

    def _composite(self, op: ops.CompositeOp) -> bool:
        """One that has folded away, or that only fails, no longer has its name's meaning."""
        self.block(op.body.block, ())
        results = terminator(op.body.block).operands
        if all(isinstance(result.owner, ops.DeclaredOp) for result in results):
            self._rewriter.inline(op, op.body.block)
            return True
        return False
