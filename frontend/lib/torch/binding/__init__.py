"""Binds a stand-in to every form of a PyTorch operator, and reads its arguments."""
