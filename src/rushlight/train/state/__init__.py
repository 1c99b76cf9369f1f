"""Saving a run, and taking it back to where it was."""
