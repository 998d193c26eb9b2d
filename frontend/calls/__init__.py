"""Calls that take more than inlining a body: of classes, of libraries and back into Python."""
