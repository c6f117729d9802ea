"""Ways to hold a value function."""
