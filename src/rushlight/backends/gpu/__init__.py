"""What the GPU back ends share.

`linking` turns a plan into steps, `templates` schedule each and write its code through a
`GpuBuilder`, and `backend` runs them on the buffers of a `Device`.
"""
