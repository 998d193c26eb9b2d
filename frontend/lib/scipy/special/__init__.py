"""The ufuncs of `scipy.special`, for real numbers. They are computed in float64."""
