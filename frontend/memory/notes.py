"""Moved to `staging.memory_notes`."""

from tensorscript.frontend.staging.memory_notes import (
    ORDER_IS_ASKED,
    Order,
    is_contiguous,
    is_fresh,
    is_ordered,
    note_result,
    note_returned,
    notes,
    read_only,
    require_apart,
    require_unexpanded,
    require_view,
    require_writable,
    viewed,
)

__all__ = [
    "ORDER_IS_ASKED",
    "Order",
    "is_contiguous",
    "is_fresh",
    "is_ordered",
    "note_result",
    "note_returned",
    "notes",
    "read_only",
    "require_apart",
    "require_unexpanded",
    "require_view",
    "require_writable",
    "viewed",
]
