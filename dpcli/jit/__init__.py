"""A tracing compiler for vector lanes and the GPU. It knows nothing of dynamic programming."""
