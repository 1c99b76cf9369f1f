"""As much of CuPy and of NVIDIA's management library as starting and capturing need."""

from types import SimpleNamespace


class CudaError(RuntimeError):
    pass


class Stream:
    """An error invalidates a capture, and the stream is then useless until it has been ended."""

    null, ptr = None, 1

    def __init__(self, non_blocking):
        self.state, self._work = "idle", []

    def begin_capture(self):
        if self.state != "idle":
            raise CudaError("cudaErrorIllegalState")
        self.state, self._work = "active", []

    def queue(self, work):
        self._work.append(work)

    def fail(self):
        self.state = "invalidated"
        raise CudaError("cudaErrorStreamCaptureUnsupported")

    def is_capturing(self):
        if self.state == "invalidated":
            raise RuntimeError("an error has invalidated the capture")
        return self.state == "active"

    def end_capture(self):
        state, self.state, captured = self.state, "idle", self._work
        if state != "active":
            raise CudaError(f"the capture is {state}")
        return SimpleNamespace(launch=lambda stream: [work() for work in captured])


def modules(major, minor):
    """Entries for `sys.modules`, with one GPU of that compute capability."""
    properties = {"name": b"a GPU", "totalGlobalMem": 1 << 33, "major": major, "minor": minor}
    cuda = SimpleNamespace(
        driver=SimpleNamespace(CUDADriverError=CudaError),
        runtime=SimpleNamespace(
            CUDARuntimeError=CudaError,
            getDevice=lambda: 0,
            getDeviceProperties=lambda number: properties,
        ),
        Stream=Stream,
        MemoryPool=lambda: SimpleNamespace(malloc=lambda nbytes: SimpleNamespace(ptr=256)),
        PinnedMemoryPool=object,
    )
    return {"cupy": SimpleNamespace(cuda=cuda), "cupy.cuda": cuda, "cupyx": SimpleNamespace()}


def management_library(version, capabilities):
    def answer(places, values):
        for place, value in zip(places, values, strict=True):
            place.contents.value = value
        return 0

    return SimpleNamespace(
        nvmlInit_v2=lambda: 0,
        nvmlShutdown=lambda: 0,
        nvmlSystemGetCudaDriverVersion=lambda *places: answer(places, [1000 * version]),
        nvmlDeviceGetCount_v2=lambda *places: answer(places, [len(capabilities)]),
        nvmlDeviceGetHandleByIndex_v2=lambda number, *places: answer(places, [number + 1]),
        nvmlDeviceGetCudaComputeCapability=lambda gpu, *places: answer(
            places, capabilities[gpu.value - 1]
        ),
    )
