"""Tools that examine a program: `ts.verify`, the profiler and `ts.infer_type`."""
