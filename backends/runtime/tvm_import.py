"""Imports TVM's Python package, and undoes what it changes in the process."""

import importlib
import sys

from tensorscript.backends.runtime.tvm_abi import keeping_handlers


def import_tvm() -> None:
    if "tvm" not in sys.modules:
        with keeping_handlers():
            importlib.import_module("tvm")
