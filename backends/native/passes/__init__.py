"""The rewrites of a graph that native code wants on every processor."""
