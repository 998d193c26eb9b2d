"""The evaluator's machinery: its heap, its paths and their joins, and Python's object model."""
