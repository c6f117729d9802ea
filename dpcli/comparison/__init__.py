"""Comparing runs, and holding them to thresholds."""
