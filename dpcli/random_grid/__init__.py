"""A value function on sampled states: its operator, its refinement and its files."""
