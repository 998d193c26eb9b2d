"""Tells whose code a function is: Python's or PyTorch's, a package's, or a plain module's.

What compiles, and what it computes, never depends on the folder that a file lies in. Only
`is_library` looks at that.
"""

import contextlib
import sys
import sysconfig
import warnings
from collections.abc import Mapping
from functools import cache
from pathlib import PurePath
from types import ModuleType

# Most of what these do has a stand-in.
_MODELLED = ("tensorscript", "torch", "numpy")
_STANDARD_FOLDER = sysconfig.get_path("stdlib")
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


def package_of(namespace: Mapping[str, object]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


@cache
def _is_in_a_package_folder(file: str) -> bool:
    return not _PACKAGE_FOLDERS.isdisjoint(PurePath(file).parts)


def is_packaged(namespace: Mapping[str, object]) -> bool:
    """Whether these are the globals of a package with no stand-ins, or of a module with a version.

    Its author need not know of tensorscript, so its code gets second chances, such as tracing.
    """
    # A mere folder of modules, with no `__init__.py`, is no package.
    parent = getattr(sys.modules.get(str(namespace.get("__package__"))), "__dict__", {})
    is_package = "__path__" in parent and parent.get("__file__") is not None
    is_own = package_of(namespace) == "__main__" or is_built_in(namespace)
    return (is_package or _has_version(namespace)) and not is_own


def _has_version(namespace: Mapping[str, object]) -> bool:
    top = sys.modules.get(package_of(namespace))
    return isinstance(top, ModuleType) and ("__version__" in vars(top) or _has_lazy_version(top))


@cache
def _has_lazy_version(package: ModuleType) -> bool:
    """A package that imports its parts on first use may give even this through `__getattr__`."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        return isinstance(getattr(package, "__version__", None), str)
    return False


def globals_of(cls: type | None) -> dict[str, object]:
    return vars(sys.modules.get(getattr(cls, "__module__", ""), sys))


def is_packaged_class(cls: type | None) -> bool:
    return is_packaged(globals_of(cls))


def is_standard(namespace: Mapping[str, object]) -> bool:
    # A user's file may have the name of a standard module.
    return package_of(namespace) in sys.stdlib_module_names and str(
        namespace.get("__file__")
    ).startswith(_STANDARD_FOLDER)


def is_built_in(namespace: Mapping[str, object]) -> bool:
    """Whether these are the globals of Python's own library, PyTorch, NumPy or tensorscript."""
    return package_of(namespace) in _MODELLED or is_standard(namespace)


def is_library(namespace: Mapping[str, object]) -> bool:
    """Whether they are built in or installed, so that the user cannot edit the source.

    It decides which line an error names first, and how the cache recognises a changed file.
    """
    is_installed = _is_in_a_package_folder(str(namespace.get("__file__")))
    return is_built_in(namespace) or (is_installed and package_of(namespace) != "__main__")
