"""What neural networks are made of, as functions of tensors."""
