"""Python's numbers, and `math`, `cmath` and `statistics`."""
