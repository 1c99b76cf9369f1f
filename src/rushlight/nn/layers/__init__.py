"""The layers, a file for each family. `rushlight.nn` exports them."""
