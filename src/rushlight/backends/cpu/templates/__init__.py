"""The kernel templates. Each chooses a schedule for a kernel and emits its loop nest."""
