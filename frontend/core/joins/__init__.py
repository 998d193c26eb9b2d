"""How values pass through the end of a branch or the head of a loop."""
