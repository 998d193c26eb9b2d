"""The special kinds of Python object that can be arguments and results."""
