"""The calls that are more than a function's body: classes, libraries and Python itself."""
