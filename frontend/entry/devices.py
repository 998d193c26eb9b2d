"""Moved to `core.calls.devices`."""

from tensorscript.frontend.core.calls.devices import building_for, note_device_question

__all__ = ["building_for", "note_device_question"]
