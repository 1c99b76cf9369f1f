"""When recorded work runs, what it stores, and which memory it may overwrite."""
