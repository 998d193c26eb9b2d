"""Brings programs that are not Python source, such as graphs, into the one being compiled."""
