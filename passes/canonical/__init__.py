"""Clean-up that keeps every result bit for bit."""
