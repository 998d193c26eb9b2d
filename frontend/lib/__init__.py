"""The stand-ins: what the evaluator compiles in place of each library's functions."""
