"""The libraries' random generators and distributions, as native code."""
