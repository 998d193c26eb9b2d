"""Tells the front end's own code from a program's, by the name of its module.

The evaluator runs our functions and compiles all others, so every stand-in stays in `frontend/`.
"""

_FRONT_END = "tensorscript.frontend."
_FOR_PYTHON = "tensorscript.frontend.lib.python."
_FOR_NUMPY = "tensorscript.frontend.lib.numpy.", "tensorscript.frontend.lib.algorithms."
_FOR_TENSORS = "tensorscript.frontend.lib.numpy.", "tensorscript.frontend.lib.torch."


def is_front_end(module: object) -> bool:
    return str(module).startswith(_FRONT_END)


def stands_in_for_python(module: object) -> bool:
    return str(module).startswith(_FOR_PYTHON)


def stands_in_for_tensors(module: object) -> bool:
    return str(module).startswith(_FOR_TENSORS)


def stands_in_for_numpy(module: object) -> bool:
    return str(module).startswith(_FOR_NUMPY)
