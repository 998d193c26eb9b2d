"""The program as its caller sees it: parameters, call forms, settings and results."""
