"""Following one path: rollouts, Riccati equations and trajectory optimization."""
