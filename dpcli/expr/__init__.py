"""Expression text to a graph, and the things that can be done with a graph."""
