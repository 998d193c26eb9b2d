"""Replaces the operations that a back end lacks with those that it has."""
