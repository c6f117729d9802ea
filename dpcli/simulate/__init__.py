"""Running a policy on a plant."""
