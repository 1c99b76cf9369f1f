"""`compile`: trace a function once, and replay it for as long as nothing it depends on changes."""
