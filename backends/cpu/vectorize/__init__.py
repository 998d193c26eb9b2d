"""Index expressions, and the vectorised loop nests that compute them."""
