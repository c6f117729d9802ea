"""A value function as local quadratic models: one regulator, or many along optimized paths."""
