"""Translates FX graphs, and the programs and files of `torch.export`, into Python."""
