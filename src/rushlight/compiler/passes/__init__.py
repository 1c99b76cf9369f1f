"""The passes, which `compiler.pipeline` runs in order."""
