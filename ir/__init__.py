"""The `ts` dialect, graphs and signatures. Import the submodules, which load lazily."""
