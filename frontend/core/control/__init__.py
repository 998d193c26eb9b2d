"""Control flow: branches, loops, exceptions and the paths between them."""
