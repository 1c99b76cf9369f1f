"""Writing GPU functions: what the CPU's builder lacks, and the way from there to PTX."""
