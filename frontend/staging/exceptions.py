"""The exceptions through which evaluation stops, turns back or reports."""

from collections.abc import Hashable

from tensorscript.ir.errors import CompileError, MemoryLimitError, RecursionLimitError
from tensorscript.ir.signature.specs import LITERALS


class Raises(Exception):
    """Python would raise `error` here, whatever the data. `template` formats the details."""

    def __init__(self, error: type[BaseException], template: str, *details: object) -> None:
        super().__init__(template)
        self.error, self.template, self.details = error, template, details
        # The exception's `args`, where they are not one string.
        self.arguments: tuple[object, ...] | None = None

    @classmethod
    def like(cls, error: BaseException) -> "Raises":
        """The failure for an exception that Python has raised when compiling."""
        if isinstance(error, MemoryError | RecursionError):
            limit = MemoryLimitError() if isinstance(error, MemoryError) else RecursionLimitError()
            return cls(type(limit), str(limit))
        made = cls(type(error), str(error.args[0]) if error.args else "")
        is_plain = all(type(argument) in LITERALS for argument in error.args)
        if is_plain and error.args != (made.template,):
            made.arguments = error.args
        return made


class NeedsStatic(CompileError):
    """A value must be known when compiling. Unrolling a loop around it may make it so."""

    def __init__(self, what: str = "this value") -> None:
        super().__init__(
            f"{what} must be known when compiling, but here it depends on the arguments",
            "Use a constant or an attribute of the module, or branch on the value with `if` "
            "and write each case with a constant.",
        )


class Untraceable(CompileError):
    """A refusal that tracing a caller instead would only meet again."""

    @staticmethod
    def like(refusal: CompileError) -> "Untraceable":
        made = _NeedsStaticInTrace() if isinstance(refusal, NeedsStatic) else Untraceable("")
        made.reason, made.hint, made.chain = refusal.reason, refusal.hint, refusal.chain
        made.args = refusal.args
        return made


class _NeedsStaticInTrace(NeedsStatic, Untraceable):
    """Tracing a caller cannot help, but unrolling a loop around the trace may."""


class NoOverload(CompileError):
    """The arguments do not fit this implementation. The next one may take them."""


class PathEnded(Exception):
    """Control does not get past this point: it has returned, raised or left a loop."""


class Restart(Exception):
    """An earlier choice about `origin` proved too narrow. Evaluation goes back to remake it."""

    def __init__(self, origin: Hashable) -> None:
        self.origin = origin
