"""How threads share out a kernel's work. Each template has a `schedule` and an `emit`.

A schedule depends only on its kernel and the `Target`, so runs repeat.
"""
