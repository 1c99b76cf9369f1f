"""Language models beside llama.cpp, at 16, 8 and 4 bits."""
