"""What to evaluate and when, the plan cache, and the devices."""
