"""A NumPy program whose loop runs until the data says stop.

tensorscript compile examples/heat.py:settle --examples plates -o heat.tsa
"""

import numpy as np


def settle(plate, tolerance):
    """The steady temperatures of a plate whose edges are held fixed, and the sweeps it took."""
    if tolerance <= 0:
        raise ValueError("the tolerance must be positive")
    grid = plate.copy()
    rows, columns = grid.shape
    sweeps = 0
    while True:
        before = grid.copy()
        # Each point uses its neighbours' newest values, so NumPy cannot do a sweep at once.
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                around = grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1]
                grid[i, j] = around / 4
        sweeps += 1
        if np.abs(grid - before).max() < tolerance:
            return grid, sweeps


def hot_edge(rows, columns):
    plate = np.zeros((rows, columns))
    plate[0] = 100.0
    return plate


def plates():
    """Both dimensions differ between these examples, so the compiled code takes any size."""
    return [(hot_edge(8, 9), 0.1), (hot_edge(12, 10), 0.01)]
