"""From a graph to a plan: kernels in order, and the memory that they use."""
