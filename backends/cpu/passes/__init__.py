"""Changes to a graph that only the CPU back end wants."""
