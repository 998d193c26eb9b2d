"""What an imported module records of its origin, besides the attributes of the program."""

from typing import Any

EXTRA_FILES = "extra_files"
EXAMPLES = "_recorded_examples"


def _recorded(program: object, name: str) -> Any:
    is_imported = any(it.__module__.startswith("__torch__") for it in type(program).__mro__)
    return vars(program).get(name) if is_imported and hasattr(program, "__dict__") else None


def extra_files_of(program: object) -> dict[str, bytes]:
    """The extra files of the file that the program came from."""
    return dict(_recorded(program, EXTRA_FILES) or {})


def recorded_examples(program: object) -> list[tuple[Any, ...]]:
    """Arguments of the types that an exported program takes. Other programs record none."""
    make = _recorded(program, EXAMPLES)
    return [] if make is None else list(make())
