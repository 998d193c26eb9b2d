"""The exceptions that steer the evaluator: they end a path, restart it or refuse a program."""

from collections.abc import Hashable

from tensorscript.ir.errors import CompileError, MemoryLimitError, RecursionLimitError
from tensorscript.ir.signature.specs import LITERALS


class Raises(Exception):
    """A signal that Python would raise `error` here, whatever the data.

    `template` formats the details into the message.
    """

    def __init__(self, error: type[BaseException], template: str, *details: object) -> None:
        super().__init__(template)
        self.error, self.template, self.details = error, template, details
        # The exception's `args`, where they are not one string.
        self.arguments: tuple[object, ...] | None = None

    @classmethod
    def like(cls, error: BaseException) -> "Raises":
        """The `Raises` for an exception that Python has raised when compiling."""
        if isinstance(error, MemoryError | RecursionError):
            limit = MemoryLimitError() if isinstance(error, MemoryError) else RecursionLimitError()
            return cls(type(limit), str(limit))
        made = cls(type(error), str(error.args[0]) if error.args else "")
        is_plain = all(type(argument) in LITERALS for argument in error.args)
        if is_plain and error.args != (made.template,):
            made.arguments = error.args
        return made


class NeedsStatic(CompileError):
    """The refusal of a staged value where a static one is needed.

    Unrolling a loop around it may make it static.
    """

    def __init__(self, what: str = "this value") -> None:
        super().__init__(
            f"{what} must be known when compiling, but here it depends on the arguments",
            "Use a constant or an attribute of the module, or branch on the value with `if` "
            "and write each case with a constant.",
        )


class Untraceable(CompileError):
    """A compile error that tracing a caller would not get around, so tracing is not tried."""

    @staticmethod
    def like(refusal: CompileError) -> "Untraceable":
        made = _NeedsStaticInTrace() if isinstance(refusal, NeedsStatic) else Untraceable("")
        made.reason, made.hint, made.chain = refusal.reason, refusal.hint, refusal.chain
        made.args, made.library_call = refusal.args, refusal.library_call
        return made


class _NeedsStaticInTrace(NeedsStatic, Untraceable):
    """Tracing a caller cannot help, but unrolling a loop around the trace may."""


class NoOverload(CompileError):
    """The error of a stand-in that the arguments do not fit. The next overload may take them."""


class Misfit(CompileError):
    """The refusal of a call whose arguments have types that no overload takes."""


class PathEnded(Exception):
    """A signal that the current path ends here: it has returned, raised or left a loop."""


class Restart(Exception):
    """A signal to evaluate again, since the speculation about `origin` proved too narrow."""

    def __init__(self, origin: Hashable) -> None:
        self.origin = origin
