"""Passes that compute with weights when compiling."""
