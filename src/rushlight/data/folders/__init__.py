"""Data sets that are folders of files."""
