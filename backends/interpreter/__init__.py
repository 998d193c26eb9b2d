"""The reference interpreter: plain NumPy, written to be obviously right."""

from tensorscript.backends.interpreter.machine import Interpreter

__all__ = ["Interpreter"]
