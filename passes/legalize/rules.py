"""The table in which a back end or a pass keeps its rule for each class of operations."""

from collections.abc import Callable, Mapping
from functools import partial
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

    def imported_for(
        self, *classes: type[Operation]
    ) -> Callable[[Callable[[], Mapping[type[Operation], Rule]]], None]:
        """A decorator for a function that imports these classes' rules, when one is first used."""

        def register(load: Callable[[], Mapping[type[Operation], Rule]]) -> None:
            def first_use(cls: type[Operation], *args: object) -> object:
                self.update(rules := load())
                assert rules.keys() == set(classes)
                return rules[cls](*args)

            for cls in classes:
                self.of(cls)(partial(first_use, cls))

        return register

    def find(self, op: Operation) -> Rule | None:
        return next((self[base] for base in type(op).__mro__ if base in self), None)
