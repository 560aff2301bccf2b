"""The driver calls that the demo needs, and an idle cache that fills the GPU."""

import ctypes
import subprocess
import sys
from array import array
from ctypes import byref, c_int, c_size_t, c_void_p
from uuid import UUID

import cudaretry
from cudaretry._core.errors import Error
from cudaretry._core.loaded import DRIVER
from cudaretry.testing._full_gpu import Filler

_PROBE = f"import ctypes; print(ctypes.CDLL({DRIVER!r}).cuInit(0))"


def why_no_gpu() -> str | None:
    """Asks in a child, since a process that has loaded the real driver cannot use the simulator."""
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True)
    if probe.returncode != 0:
        return "no NVIDIA driver could be loaded"
    status = int(probe.stdout.split()[-1])
    return describe("driver", "cuInit", status) if status else None


def describe(library: str, call: str, status: int) -> str:
    return f"{call} returned {cudaretry.classify(library, status).name or status}"


class Gpu:
    """Device 0."""

    def __init__(self) -> None:
        self.driver = ctypes.CDLL(DRIVER)
        self._device = c_int()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(self._device), 0)

    def call(self, name: str, *arguments: object) -> None:
        if status := self.driver[name](*arguments):
            raise Error(describe("driver", name, status))

    def is_simulated(self) -> bool:
        return hasattr(self.driver, "cudasim_restore")

    def name(self) -> str:
        text = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", text, len(text), self._device)
        return text.value.decode()

    def uuid(self) -> str:
        """As NVML spells it. NVML's device numbers may differ from CUDA's."""
        raw = ctypes.create_string_buffer(16)
        self.call("cuDeviceGetUuid_v2", raw, self._device)
        return f"GPU-{UUID(bytes=raw.raw)}"

    def upload(self, address: int, values: "array[float]") -> None:
        source, count = values.buffer_info()
        nbytes = c_size_t(count * values.itemsize)
        self.call("cuMemcpyHtoD_v2", c_void_p(address), c_void_p(source), nbytes)

    def download(self, address: int, count: int) -> "array[float]":
        values = array("f", [0.0]) * count
        target, nbytes = values.buffer_info()[0], c_size_t(count * values.itemsize)
        self.call("cuMemcpyDtoH_v2", c_void_p(target), c_void_p(address), nbytes)
        return values


class IdleCache(Filler):
    """Stands in for a framework's allocator, which keeps the blocks that its program has freed."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu.driver, smallest_block=512 << 10)
