"""Reads IR text, and describes operations and values for people."""
