"""Translates TorchScript's graphs, classes and modules into Python over `torch.ops`."""
