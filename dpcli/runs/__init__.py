"""Saving, opening and exporting runs."""
