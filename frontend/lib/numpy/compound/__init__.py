"""Structured arrays, dates and durations, as arrays of numbers."""
