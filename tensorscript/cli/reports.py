"""What `--json` prints: one document on standard output, which any parser reads."""

import json
import math
import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from typing import Any


def json_text(report: Any) -> str:
    """The report as JSON. NaN, infinities, complex numbers and bytes are given as strings."""
    return json.dumps(_plain(report), indent=2, default=str, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def output_aside(is_wanted: bool) -> AbstractContextManager[object]:
    """Send what the user's program prints to standard error."""
    return redirect_stdout(sys.stderr) if is_wanted else nullcontext()
