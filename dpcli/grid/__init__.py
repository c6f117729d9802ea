"""A value function on a rectangular grid: its operator, its refinement and its files."""
