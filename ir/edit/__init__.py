"""Changes to a graph's structure and to its inputs and outputs."""
