"""`ts.Graph`, and the public tools that read and edit one."""
