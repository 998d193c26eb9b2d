"""What is decided about a graph before any code is written."""
