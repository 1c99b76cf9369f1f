"""The WebGPU back end: the shared GPU templates as WGSL, which `wgpu` runs on any GPU.

`wgsl` prints kernels, `bindings` gives their operands buffers, `device` and `pool` talk to the GPU,
and `backend` ties them together. `adapter` finds the GPU, and is all that listing devices imports.
"""
