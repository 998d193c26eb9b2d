"""Reads signatures and annotations, which Python 3.14 evaluates only when it is asked to.

They may then use names that do not exist at run time, and reading them must not fail.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

_LAZILY: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    import annotationlib

    _LAZILY["annotation_format"] = annotationlib.Format.FORWARDREF


def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_LAZILY)


def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        return annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF)
    return dict(function.__annotations__)
