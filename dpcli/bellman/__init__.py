"""The sampled Bellman backup: segment, expectation and action search."""
