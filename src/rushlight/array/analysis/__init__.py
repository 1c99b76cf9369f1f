"""Statistics, searching and sorting."""
