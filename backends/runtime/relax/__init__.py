"""Runs what the Relax back end builds, on a CPU or a GPU."""
