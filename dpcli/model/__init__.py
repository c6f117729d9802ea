"""One step of a problem: dynamics, cost, stops, margins and noise."""
