"""The Bellman operator's interface and, on it, each loop once: fixed point, backward induction and refinement."""
