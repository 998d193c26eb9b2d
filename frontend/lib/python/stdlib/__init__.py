"""Stand-ins for modules of Python's standard library."""
