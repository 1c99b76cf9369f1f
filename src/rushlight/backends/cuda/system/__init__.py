"""Finding and calling NVIDIA's driver and libraries. Nothing else touches a real GPU."""
