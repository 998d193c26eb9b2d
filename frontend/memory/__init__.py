"""What NumPy and PyTorch know of a tensor's memory, and a graph's types do not say.

That is the order of its axes, its strides, and whether it is read-only. Stand-ins leave notes of
how each result is laid out, and ask questions through placeholders: see `staging.memory_notes`.
On the finished graph, `answers` works out only the facts that some question needs, so other
programs pay nothing.
"""
