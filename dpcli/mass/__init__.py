"""Where a policy takes a mass of states, computed without sampling."""
