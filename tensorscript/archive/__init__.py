"""The `.tsa` file format, which docs/reference/archive.md describes. It needs only NumPy."""
