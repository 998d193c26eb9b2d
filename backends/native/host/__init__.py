"""Lowers the functions of a graph: their control flow, lists and kernel calls."""
