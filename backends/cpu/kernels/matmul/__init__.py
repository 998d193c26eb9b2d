"""Matrix products: their schedules, register tiles and packed layout."""
