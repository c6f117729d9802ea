"""Measuring what a policy really costs, and each source of error in a value, through the solution's interface."""
