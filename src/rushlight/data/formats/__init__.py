"""From one file to arrays."""
