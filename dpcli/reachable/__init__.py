"""Exact values at the states that can be reached from the starts, where those are few."""
