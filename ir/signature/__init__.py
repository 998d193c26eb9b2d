"""How Python values cross a graph's boundary. It imports no xDSL, so loading can use it."""
