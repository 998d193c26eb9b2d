"""Compiles a program to a graph that a test can call and inspect."""

from tensorscript.driver import capture
from tensorscript.graphs.graph import Graph


def graph_of(program, examples, dynamic=None):
    return Graph.of(capture.graph_of(program, examples, dynamic))
