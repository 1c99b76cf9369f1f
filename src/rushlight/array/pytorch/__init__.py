"""PyTorch's methods and functions, with PyTorch's meaning, written on the array functions.

Nothing imports this until a program uses one. `functions.py` has those that `rl.name` finds, and
`tensors/torch_methods.py` lists the methods. A function that is marked `instead_of` takes those
calls of its namesake that only PyTorch would accept.
"""
