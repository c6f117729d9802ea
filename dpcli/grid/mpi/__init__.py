"""A grid's tables divided among the ranks of an MPI job."""
