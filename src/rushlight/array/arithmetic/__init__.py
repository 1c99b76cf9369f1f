"""Functions of each element, products and transforms."""
