"""A compiler for tensor programs written in ordinary Python."""
