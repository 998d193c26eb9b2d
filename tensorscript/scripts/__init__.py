"""Programs that stay tied to live weights: `ts.script`, `ts.jit` and saved scripts."""
