"""Strings: their methods, and turning values into text and back."""
