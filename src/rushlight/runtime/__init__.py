"""Running programs: the devices, the program cache, and the one `execute`."""
