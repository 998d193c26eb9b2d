"""The run-time library, which is built into each module."""
