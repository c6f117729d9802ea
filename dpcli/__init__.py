"""Dynamic programming for continuous states."""
