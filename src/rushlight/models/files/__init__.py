"""A model's folder, in the layout that Hugging Face publishes."""
