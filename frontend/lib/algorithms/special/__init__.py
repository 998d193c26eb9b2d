"""Special functions, from polynomials that are fitted to them."""
