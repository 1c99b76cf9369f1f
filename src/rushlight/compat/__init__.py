"""Arguments as users of PyTorch and NumPy write them: spellings, and the checks on options."""
