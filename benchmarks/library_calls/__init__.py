"""The calls that `sweep.py` times."""
