"""Tells the code of installed libraries from the user's own."""

import sys
import sysconfig
from collections.abc import Mapping
from functools import cache
from pathlib import PurePath

# Most of what these do has a stand-in, and they count as libraries wherever they lie.
_MODELLED = ("tensorscript", "torch", "numpy")
_STANDARD_FOLDER = sysconfig.get_path("stdlib")
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


def package_of(namespace: Mapping[str, object]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


@cache
def _is_in_a_package_folder(file: str) -> bool:
    return not _PACKAGE_FOLDERS.isdisjoint(PurePath(file).parts)


def is_third_party(namespace: Mapping[str, object]) -> bool:
    """Whether these are the globals of an installed package that has no stand-ins."""
    package = package_of(namespace)
    is_known = package in _MODELLED or package == "__main__"
    return not is_known and _is_in_a_package_folder(str(namespace.get("__file__")))


def is_checkout(namespace: Mapping[str, object]) -> bool:
    """Whether these are the globals of a library that is not installed: it has a `__version__`."""
    package = vars(sys.modules.get(package_of(namespace), sys))
    return (
        "__version__" in package and package["__name__"] != "__main__" and not is_library(namespace)
    )


def globals_of(cls: type | None) -> dict[str, object]:
    return vars(sys.modules.get(getattr(cls, "__module__", ""), sys))


def is_third_party_class(cls: type | None) -> bool:
    return is_third_party(globals_of(cls))


def is_standard(namespace: Mapping[str, object]) -> bool:
    # A user's file may have the name of a standard module.
    return package_of(namespace) in sys.stdlib_module_names and str(
        namespace.get("__file__")
    ).startswith(_STANDARD_FOLDER)


def is_built_in(namespace: Mapping[str, object]) -> bool:
    """Whether these are the globals of Python's own library, PyTorch, NumPy or tensorscript."""
    return package_of(namespace) in _MODELLED or is_standard(namespace)


def is_library(namespace: Mapping[str, object]) -> bool:
    return is_built_in(namespace) or is_third_party(namespace)
