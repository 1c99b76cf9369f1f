"""The NVIDIA back end: fused kernels through LLVM's NVPTX target, and products through cuBLAS.

`linking` gives a plan's contractions to `products`, `commands` queues the steps or records them as
graphs, and `backend` ties them to buffers. All of those see the abstract `Gpu` of `device`. Only
`system` touches a real one, and this package does not import it.
"""
