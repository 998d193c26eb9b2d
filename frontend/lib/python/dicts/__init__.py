"""Dicts and sets, and the hash tables behind them."""
