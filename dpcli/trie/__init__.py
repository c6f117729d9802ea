"""A value function on a kd-trie: its operator, its refinement and its files."""
