"""Calls into native code that skip the general calling convention."""
