"""Analyses and transformations of graphs."""
