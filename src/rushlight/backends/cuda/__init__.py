"""The NVIDIA back end: fused kernels through LLVM's NVPTX target, and products through cuBLAS.

`linking` turns a plan into steps, the shared GPU templates and `products` schedule each, `commands`
queues them or records them as graphs, and `backend` ties them to buffers. All of those see the
abstract `Gpu` of `device`. Only `system` touches a real one, and this package does not import it.
"""
