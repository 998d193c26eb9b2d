"""What compiled code needs to load and run. It imports neither xDSL, TVM nor PyTorch."""
