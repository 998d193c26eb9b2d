"""What earlier attempts at a program have found out about its gradients."""

from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass
class GradientGuesses:
    """The part of a `Speculation` that is about gradients."""

    # Whether one value depends on another, by the question. None if it does only on some calls.
    answers: dict[Hashable, bool | None] = field(default_factory=dict)
    # The entry points of a snapshot that take it that their caller records, since they need it.
    recording: set[Hashable] = field(default_factory=set)
    # The deferred places whose value on entry the program reads, and those that it changes.
    read: set[Hashable] = field(default_factory=set)
    changed: set[Hashable] = field(default_factory=set)
    # The state through which the `grad` of an argument passes, or flags. It holds no tensor.
    cells: dict[str, list[bool] | bool | None] = field(default_factory=dict)
