"""The partial evaluator that turns Python source into a graph."""
