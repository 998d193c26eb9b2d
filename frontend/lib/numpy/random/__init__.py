"""`np.random`: its generators and their distributions."""
