"""Calls of stand-ins, and what the evaluator knows of libraries' code."""
