"""Finds out whether a `finally` clause has any effect that outlasts a failed call."""

import ast
from collections.abc import Callable

from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.staging.exceptions import PathEnded, Raises, Restart
from tensorscript.frontend.staging.stage import stage


class Watch:
    """Watches one `try` statement, to find out whether its `finally` clause has an effect.

    It has none if it emits nothing, and uses nothing that the body writes or checks. It then does
    the same wherever the body stops, and only to the virtual heap.
    """

    def __init__(self, statement: ast.Try) -> None:
        self._statement = statement
        self._written: set[heap.Location] = set()
        self._has_run = False

    def run_body(self, body: Callable[[], None]) -> None:
        heap.WRITES.append(self._written)
        try:
            body()
        finally:
            heap.WRITES.pop()

    def run_cleanup(self, cleanup: Callable[[], None]) -> None:
        node, read = stage().node, set[heap.Location]()
        before, self._has_run = (node, node.block.last_op, stage().recalls), True
        heap.READS.append(read)
        try:
            cleanup()
        except (PathEnded, Raises):
            self._learn()
        finally:
            heap.READS.pop()
        if (stage().node, node.block.last_op, stage().recalls) != before or read & self._written:
            self._learn()

    def conclude(self) -> None:
        """Take the clause to have an effect if it never ran, as after a body that always raises."""
        if not self._has_run:
            self._learn()

    def _learn(self) -> None:
        session().speculation.cleanups.add(self._statement)
        raise Restart(None)
