"""The NVIDIA back end: fused kernels through LLVM's NVPTX target, and products through cuBLAS.

`linking` turns a plan into steps, `gpu.templates` and `products` schedule each, `program` queues
them or records them as graphs, and `backend` ties them to buffers. All of those see the device as
the abstract `Gpu`. Only `driver` and `blas` touch a real one, and this package imports neither.
"""
