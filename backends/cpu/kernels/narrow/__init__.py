"""Products whose operands have 16 bits or fewer: their codings, tiles and packed layout."""
