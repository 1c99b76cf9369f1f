"""PyTorch's files: `containers` finds the pickle and its storages, and `tensors` joins them."""
