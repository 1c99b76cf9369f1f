"""What some GPUs lack, made from what all have: 64-bit integers, float64 and the C library."""
