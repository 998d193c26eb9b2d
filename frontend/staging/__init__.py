"""Staged values, and what library functions need to emit operations on them.

A static value is the Python object itself. A staged one is an `Int`, `Float`, `Bool` or
`Tensor`. Code that handles both uses operators as usual: on static values they compute now,
and on staged ones they emit. Testing a staged value with `if` raises `NeedsStatic`, so write
`(n == 1) is True` to ask whether something is certain, `check` to require it, and `select`
or a `@from_source` function to decide at run time.
"""

from tensorscript.frontend.staging import arithmetic

__all__ = ["arithmetic"]
