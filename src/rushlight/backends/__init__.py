"""The devices that run graphs. `protocol` is all that the runtime knows of them."""
