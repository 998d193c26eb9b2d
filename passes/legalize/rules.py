"""The table in which a back end or a pass keeps its rule for each class of operations."""

from collections.abc import Callable
from typing import Any, TypeVar

from xdsl.ir import Operation

Rule = TypeVar("Rule", bound=Callable[..., Any])
Function = TypeVar("Function", bound=Callable[..., Any])


class Rules(dict[type[Operation], Rule]):
    """A table of rules by class of operation. A base class's rule serves subclasses with none."""

    def of(self, *classes: type[Operation]) -> Callable[[Function], Function]:
        """A decorator that makes a function the rule for these classes."""

        def register(rule: Any) -> Any:
            self.update(dict.fromkeys(classes, rule))
            return rule

        return register

    def find(self, op: Operation) -> Rule | None:
        return next((self[base] for base in type(op).__mro__ if base in self), None)
