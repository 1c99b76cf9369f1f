"""`torch.compile(model, backend="rushlight")`. PyTorch imports `backend` by an entry point."""
