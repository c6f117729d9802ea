"""A convex value function as the highest of some planes, with a linear program for each step."""
