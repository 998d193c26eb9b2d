"""Questions about a graph that change nothing: aliases, motion, validity and size."""
