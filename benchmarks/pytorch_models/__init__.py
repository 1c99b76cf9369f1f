"""Unmodified PyTorch models under `torch.compile`."""
