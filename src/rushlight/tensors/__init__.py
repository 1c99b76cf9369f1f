"""`Tensor`: its cell, its views, and gradients as users meet them."""
