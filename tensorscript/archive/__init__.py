"""The `.tsa` file format, which docs/archive.md describes. It needs only NumPy."""
