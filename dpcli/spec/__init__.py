"""YAML to a validated, immutable problem."""
