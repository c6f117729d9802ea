"""Policies that follow optimized trajectories."""
