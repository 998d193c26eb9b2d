"""Vector versions of Python loops that work one element at a time."""
