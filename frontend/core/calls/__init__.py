"""Calls of stand-ins, and what is known of the code that is not the user's."""
