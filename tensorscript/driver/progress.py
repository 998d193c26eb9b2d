"""One line on a terminal that says what a long compile is doing. Elsewhere, nothing is written."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TextIO

_QUIET_SECONDS = 3.0
_REDRAW_SECONDS = 0.25


class _Line:
    def __init__(self, stream: TextIO, title: str) -> None:
        self.step = "starting"
        self.finished = threading.Event()
        self._stream, self._title, self._started = stream, title, time.monotonic()

    def draw_until_finished(self) -> None:
        width, wait = 0, _QUIET_SECONDS
        with suppress(OSError, ValueError):  # the terminal has gone
            while not self.finished.wait(wait):
                text = f"{self._title}, {time.monotonic() - self._started:.0f} s: {self.step}"
                # A line that wraps could not be drawn over.
                text = text[: shutil.get_terminal_size().columns - 1]
                width, wait = max(width, len(text)), _REDRAW_SECONDS
                self._write(f"\r{text:{width}}")
            if width:
                self._write(f"\r{'':{width}}\r")

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()


_LINE: ContextVar[_Line | None] = ContextVar("line", default=None)


def _is_terminal(stream: TextIO | None) -> bool:
    try:
        return stream is not None and stream.isatty()
    except (AttributeError, OSError, ValueError):
        return False


@contextmanager
def shown(title: str) -> Iterator[None]:
    """Show the steps inside once they have taken a while, and clear the line after them."""
    if _LINE.get() is not None or not _is_terminal(sys.stderr):
        yield
        return
    line = _Line(sys.stderr, title)
    drawing = threading.Thread(target=line.draw_until_finished, daemon=True)
    drawing.start()
    token = _LINE.set(line)
    try:
        yield
    finally:
        _LINE.reset(token)
        line.finished.set()
        drawing.join()


def step(description: str) -> None:
    if (line := _LINE.get()) is not None:
        line.step = description
