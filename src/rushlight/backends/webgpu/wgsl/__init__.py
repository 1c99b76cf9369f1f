"""Writing kernels in WGSL."""
