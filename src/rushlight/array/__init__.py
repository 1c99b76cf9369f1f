"""The array functions, a file for each chapter."""
