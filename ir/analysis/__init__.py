"""Analyses of a graph, which change nothing: aliases, code motion, validity and size."""
