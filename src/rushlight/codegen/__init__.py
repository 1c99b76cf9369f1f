"""Writing LLVM IR: a small typed builder, and the arithmetic that kernels share."""
