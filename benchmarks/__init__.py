"""Speed beside PyTorch, JAX and ONNX Runtime. Run `python -m benchmarks --help`."""
