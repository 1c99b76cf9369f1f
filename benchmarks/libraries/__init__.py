"""One module for each library, with a function for each kind of workload.

Each function takes the workload's arrays and options and yields `(variant, prepare)` pairs.
`prepare()` gives `(run, result)`: `run()` does the work once and waits for it, and `result` is an
array on which all libraries must agree. The rest is what the loops in `benchmarks.shapes` and
`benchmarks.wide` call.
"""
