"""Moving, repeating and choosing elements."""
