"""What the passes work on: blocks of memory, expressions, stages, kernels and plans."""
