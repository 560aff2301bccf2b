"""What each step of a soak leaves behind when it is done by hand, with no cudaretry in it.

When the soak's memory grows, these rows tell a leak of a library's from one of the pool's.
"""

import functools
import threading
from ctypes import byref, c_int, c_longlong, c_size_t, c_void_p

from tests.bench.table import heading, line, reason
from tests.support.cuda import DISABLE_TIMING, Cuda, KiB, MiB
from tests.support.libraries import ONE, SOAK_FFT_POINTS, ZERO, load
from tests.support.processes import resident_bytes

# The driver reports memory in pages of 2 MiB, so this many resolve 10 KiB a step.
REPEATS = 200
PLENTY = None
# A call can leak only if its first allocations succeed and a later one fails.
FREE_BYTES = (PLENTY, 80 * MiB, 48 * MiB, 4 * MiB, 0)
CONTROL_BYTES = 128 * KiB
C2C, FORWARD, PINNED, ON_DEVICE = 0x29, -1, 1, 1
PSEUDO_RANDOM = 100
HANDLES = {  # create, destroy, and create's other arguments
    "cublaslt": ("cublasLtCreate", "cublasLtDestroy"),
    "cudnn": ("cudnnCreate", "cudnnDestroy"),
    "cusparse": ("cusparseCreate", "cusparseDestroy"),
    "cusolver": ("cusolverDnCreate", "cusolverDnDestroy"),
    "curand": ("curandCreateGenerator", "curandDestroyGenerator", PSEUDO_RANDOM),
}


class Steps:
    """Each returns a status, having freed whatever it made."""

    def __init__(self, cuda):
        self.cuda = cuda
        self.stream = c_void_p(cuda.create_stream())
        self.data, self.work_area = (c_void_p(cuda.alloc(4 * MiB)) for _ in range(2))
        self.pool = cuda.get("cuMemPoolCreate", (c_int * 22)(PINNED, 0, ON_DEVICE))
        self._leaked = []

    def control(self):
        self._leaked += [self.cuda.alloc(CONTROL_BYTES), b"x" * CONTROL_BYTES]
        return 0

    def gemm(self):
        blas, handle = load("cublas"), c_void_p()
        if status := blas.cublasCreate_v2(byref(handle)):
            return status
        operands = byref(ONE), self.data, 16, self.data, 16, byref(ZERO), self.work_area, 16
        status = blas.cublasSetStream_v2(handle, self.stream)
        status = status or blas.cublasSgemm_v2(handle, 0, 0, 16, 16, 16, *operands)
        return blas.cublasDestroy_v2(handle) or status

    def handle(self, library):
        functions, handle = load(library), c_void_p()
        create, destroy, *arguments = HANDLES[library]
        return functions[create](byref(handle), *arguments) or functions[destroy](handle)

    def fft(self, points):
        fft, plan = load("cufft"), c_int()
        if status := fft.cufftCreate(byref(plan)):
            return status
        packed = None, c_longlong(1), c_longlong(0)
        layout = 1, byref(c_longlong(points)), *packed, *packed, C2C, c_longlong(2)
        status = (
            fft.cufftSetAutoAllocation(plan, 0)
            or fft.cufftMakePlanMany64(plan, *layout, byref(c_size_t()))
            or fft.cufftSetStream(plan, self.stream)
            or fft.cufftSetWorkArea(plan, self.work_area)
            or fft.cufftExecC2C(plan, self.data, self.data, FORWARD)
        )
        self.cuda.synchronize(self.stream)
        return fft.cufftDestroy(plan) or status

    def block(self, free):
        address = c_void_p()
        arguments = byref(address), 8 * MiB, self.pool, self.stream
        status = self.cuda.status("cuMemAllocFromPoolAsync", *arguments)
        self.cuda.synchronize(self.stream)
        if not status:
            self.cuda.call(free, address, *([self.stream] if "Async" in free else []))
        self.cuda.synchronize(self.stream)
        self.cuda.call("cuMemPoolTrimTo", self.pool, 0)
        return status

    def event(self):
        event = c_void_p()
        if status := self.cuda.status("cuEventCreate", byref(event), DISABLE_TIMING):
            return status
        status = self.cuda.status("cuEventRecord", event, self.stream)
        return self.cuda.status("cuEventDestroy_v2", event) or status

    def drain(self):
        context, statuses = self.cuda.current_context(), []

        def synchronise():
            self.cuda.set_context(context)
            statuses.append(self.cuda.status("cuCtxSynchronize"))
            self.cuda.set_context(0)

        thread = threading.Thread(target=synchronise)
        thread.start()
        thread.join()
        return statuses[0]

    def rows(self):
        yield f"control: leaks {CONTROL_BYTES // KiB} KiB of each", self.control, [PLENTY]
        yield "cuBLAS handle and a GEMM", self.gemm, FREE_BYTES
        for library in HANDLES:
            yield f"{library} handle", functools.partial(self.handle, library), FREE_BYTES
        for points in SOAK_FFT_POINTS:
            yield f"cuFFT plan of {points}, run", functools.partial(self.fft, points), FREE_BYTES
        for free in ("cuMemFree_v2", "cuMemFreeAsync"):
            yield f"pool block, {free} and a trim", functools.partial(self.block, free), FREE_BYTES
        yield "event", self.event, [PLENTY, 0]
        yield "drain on a new thread", self.drain, [PLENTY]


def _in_use(cuda):
    cuda.synchronize()
    return cuda.total_memory() - cuda.free_memory(), resident_bytes()


def _measure(cuda, step, free_bytes):
    step()  # loads its kernels
    before = _in_use(cuda)
    fill = None if free_bytes is PLENTY else cuda.fill(free_bytes)
    try:
        failures = sum(bool(step()) for _ in range(REPEATS))
    finally:
        if fill:
            fill.release()
    growth = (after - start for start, after in zip(before, _in_use(cuda), strict=True))
    return str(failures), *(f"{grown / REPEATS / KiB:+.0f} KiB" for grown in growth)


def show():
    """Returns how many rows failed."""
    print(f"\nLeftovers: the memory that one step does not give back, over {REPEATS} of them.")
    heading("step", "GPU memory free", "steps that failed", "on the GPU", "on the host")
    cuda, failures = Cuda(), 0
    for title, step, cases in Steps(cuda).rows():
        for free_bytes in cases:
            room = "plenty" if free_bytes is PLENTY else f"{free_bytes // MiB} MiB"
            try:
                line(title, room, *_measure(cuda, step, free_bytes))
            except Exception as error:
                failures += 1
                line(title, room, reason(error), "", "")
    return failures
