"""The ways in which a GPU computes a nest, each of which writes a stage or a kernel."""
