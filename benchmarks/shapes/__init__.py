"""New shapes, starting up and small operations: the suite `shapes`."""
