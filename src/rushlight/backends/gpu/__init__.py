"""The kernel templates that all GPUs share. Of a device they know only its `GpuBuilder`."""
