"""Tells the front end's own code from a program's, by the name of its module.

The evaluator runs our functions and compiles all others, so every stand-in stays in `frontend/`.
"""

_FRONT_END = "tensorscript.frontend."
_FOR_PYTHON = "tensorscript.frontend.python_ops."
_FOR_TENSORS = "tensorscript.frontend.numpy_ops.", "tensorscript.frontend.torch_ops."


def is_front_end(module: object) -> bool:
    return str(module).startswith(_FRONT_END)


def stands_in_for_python(module: object) -> bool:
    return str(module).startswith(_FOR_PYTHON)


def stands_in_for_tensors(module: object) -> bool:
    return str(module).startswith(_FOR_TENSORS)
