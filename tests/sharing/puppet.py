"""Evaluates each line of its input, and answers with JSON."""

import ctypes
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import cudaretry
from tests.guard import plain
from tests.support.cuda import Cuda, DriverError

state = {}


def cuda():
    if "cuda" not in state:
        state["cuda"] = Cuda()
    return state["cuda"]


def hold(shared=True, leave=0):
    """Fills the GPU with an idle cache, and returns its size."""
    fill = state["fill"] = cuda().fill(leave)
    cudaretry.add_reclaimer(fill.reclaim, name="cache", shared=shared)
    return fill.nbytes


def cache(nbytes, seconds=0):
    """Like a framework's cache, this one can say how much it holds. Emptying takes `seconds`."""
    from cudaretry import _native

    blocks = state["cache"] = [cuda().alloc(nbytes)]

    def empty(*_):
        if not blocks:
            return 0, -1, ""
        block = blocks.pop()
        time.sleep(seconds)
        cuda().free(block)
        return nbytes, -1, ""

    def usage(*_):
        return nbytes * len(blocks), nbytes * len(blocks), ""

    _native.add_reclaimer("cache", _native.RUNG_CACHES, empty, usage, _native.SHARED)


def allocator(live, cached, fragmented):
    """A framework that really holds these amounts, and takes state["delay"] to say so."""
    for nbytes in (live, cached, fragmented):
        cuda().alloc(nbytes)
    state["usage"] = cudaretry.Framework.Usage(live=live, idle=cached, fragmented=fragmented)

    def usage(request):
        time.sleep(state.get("delay", 0))
        return state["usage"]

    plain._module("minigrad")
    cudaretry.register(
        cudaretry.Framework("minigrad", usage=usage, reclaim=lambda _: 0, shared=True)
    )


def new_pool(kind="created"):
    """Makes state["pool"] a memory pool that keeps all that is freed to it."""
    release_threshold, pinned_on_device_0 = 4, (ctypes.c_int * 22)(1, 0, 1, 0)
    if kind == "default":
        pool = cuda().get("cuDeviceGetDefaultMemPool", 0)
    else:
        pool = cuda().get("cuMemPoolCreate", pinned_on_device_0)
    cuda().call("cuMemPoolSetAttribute", pool, release_threshold, (ctypes.c_int64 * 1)(-1))
    state["pool"] = pool


def pool_alloc(nbytes):
    return cuda().get("cuMemAllocFromPoolAsync", nbytes, state["pool"], 0)


def pool_cache(nbytes):
    cuda().call("cuMemFreeAsync", pool_alloc(nbytes), 0)
    cuda().synchronize()


def keep_stepping(nbytes):
    """Like JAX: each step's buffer is freed as soon as the step has been queued."""
    device, context = cuda(), cuda().current_context()

    def step():
        device.set_context(context)
        while True:
            block = pool_alloc(nbytes)
            device.launch("increment", block)
            device.call("cuMemFreeAsync", block, 0)
            state["steps"] = state.get("steps", 0) + 1
            time.sleep(0.05)

    threading.Thread(target=step, daemon=True).start()


def pool_reserved():
    reserved_current, found = 5, (ctypes.c_uint64 * 1)()
    cuda().call("cuMemPoolGetAttribute", state["pool"], reserved_current, found)
    return found[0]


def churn_pools(count):
    """Creates and destroys pools while another thread reclaims."""
    cuda()
    stop = threading.Event()

    def reclaim():
        while not stop.is_set():
            cudaretry.reclaim()

    thread = threading.Thread(target=reclaim)
    thread.start()
    for _ in range(count):
        new_pool()
        pool_cache(1 << 20)
        cuda().call("cuMemPoolDestroy", state["pool"])
    stop.set()
    thread.join()


def use_jax():
    figures = {"pool_bytes": 6 << 30, "bytes_in_use": 1 << 30}
    gpu = SimpleNamespace(local_hardware_id=0, memory_stats=lambda: figures)
    backend = SimpleNamespace(local_devices=lambda: [gpu])
    plain._module("jax")
    plain._module("jax._src.xla_bridge", _backends={"cuda": backend})


def use_async_torch():
    plain.torch()
    figures = {"reserved_bytes": {"all": {"current": 1 << 30}}}
    figures["allocated_bytes"] = {"all": {"current": 0}}
    sys.modules["torch"].cuda.get_allocator_backend = lambda: "cudaMallocAsync"
    sys.modules["torch"].cuda.memory_stats_as_nested_dict = lambda device: figures


def simulator():
    from cudaretry.testing import Simulator

    return Simulator(ctypes.CDLL("libcudaretry-driver.so"))


def spill_slowly(seconds):
    """Fills the GPU with memory that takes that long to move, reporting progress as it goes."""
    from cudaretry import _native
    from cudaretry._cffi import lib

    nbytes, free_all = cuda().free_memory(), plain.Gpu().fill()

    def move(*_):
        for _ in range(int(seconds * 10)):
            lib.cudaretry_observe_spill(0, 0)
            time.sleep(0.1)
        free_all()
        return nbytes, -1, ""

    def usage(*_):
        return nbytes, nbytes, ""

    _native.add_reclaimer("slow", lib.CUDARETRY_RUNG_SPILL, move, usage, _native.SHARED)


def is_cached():
    return bool(state["cache"])


def fork_holders(count):
    """Returns the pids of that many children, once each has a cache."""
    pids = []
    for _ in range(count):
        ready, tell = os.pipe()
        if not (pid := os.fork()):
            cache(2 << 20)
            os.write(tell, b"!")
            time.sleep(60)
            os._exit(0)
        os.close(tell)
        pids += [pid] * len(os.read(ready, 1))
        os.close(ready)
    return pids


def stall_in(allocator):
    """Leaves a new thread in a failed driver call of that allocator, as the guard would."""
    from cudaretry._cffi import ffi, lib

    def stall():
        name = ffi.new("char[]", allocator.encode())
        attempt = ffi.new("cudaretry_attempt *", {"allocator": name, "wait_seconds": 60})
        attempt.size = ffi.sizeof("cudaretry_attempt")
        attempt.flags = lib.CUDARETRY_INSIDE_DRIVER | lib.CUDARETRY_OWN_WAIT
        while lib.cudaretry_advance(attempt, b"driver", 2) != lib.CUDARETRY_PAUSE:
            pass
        stalled.set()
        time.sleep(60)

    stalled = threading.Event()
    threading.Thread(target=stall, daemon=True).start()
    stalled.wait()


def keep_working(kind):
    """Starts work of one kind, with next to none of the others. `stop_working` ends it."""
    device, context, stop = cuda(), cuda().current_context(), threading.Event()
    counter = device.alloc(4)
    device.launch("increment", counter)
    child = subprocess.Popen(["sh", "-c", "while :; do :; done"]) if kind == "child" else None

    with socket.create_server(("127.0.0.1", 0)) as listener:
        sender, receiver = socket.create_connection(listener.getsockname()), listener.accept()[0]

    def work():
        device.set_context(context)
        with tempfile.TemporaryFile(buffering=0) as file, open("/dev/zero", "rb", 0) as source:
            while not stop.wait(0.05):
                if kind == "kernels":
                    device.launch("increment", counter)
                elif kind == "writing":
                    file.write(bytes(8192))
                elif kind == "reading":
                    source.read(256 << 10)
                elif kind == "uploading":
                    receiver.recv(sender.send(bytes(32 << 10)), socket.MSG_WAITALL)
                elif kind == "computing":
                    sum(range(2_000_000))
        if child:
            child.kill()
            child.wait()

    state["stop"] = stop
    threading.Thread(target=work, daemon=True).start()


def stop_working():
    state["stop"].set()


def run_cell(source):
    """Runs a cell in an IPython shell, which starts as a kernel's does."""
    if "shell" not in state:
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        config = Config({"HistoryManager": {"enabled": False}})
        with tempfile.TemporaryDirectory() as folder:
            state["shell"] = InteractiveShell.instance(config=config, ipython_dir=folder)
        state["shell"].extension_manager.load_extension("storemagic")
        state["shell"].push({"cache": cache})
    return state["shell"].run_cell(source).success


def held():
    return state["fill"].nbytes


def allocate(nbytes):
    """Returns the driver's status, also that of making the context."""
    try:
        cuda().alloc(nbytes)
    except DriverError as error:
        return error.status
    return 0


def live(count, nbytes):
    """Allocates blocks, each filled with its own number. Returns the driver's status."""
    blocks = state.setdefault("live", [])
    try:
        for _ in range(count):
            blocks.append((cuda().alloc(nbytes), nbytes))
            cuda().call("cuMemsetD8_v2", blocks[-1][0], len(blocks), nbytes)
    except DriverError as error:
        return error.status
    return 0


def is_intact():
    return all(
        (cuda().download(address, (nbytes,), "uint8") == number).all()
        for number, (address, nbytes) in enumerate(state["live"], 1)
    )


def bursts(count, fraction):
    """Like a framework: after each burst its block stays cached."""
    device, cache = cuda(), []

    def empty(*_):
        try:
            device.call("cuMemFree_v2", cache.pop())
        except IndexError:
            return 0
        return size

    size = int(device.total_memory() * fraction)
    cudaretry.add_reclaimer(empty, shared=True)
    for _ in range(count):
        try:
            block = cache.pop()
        except IndexError:
            block = device.get("cuMemAlloc_v2", size)
        time.sleep(0.05)
        cache.append(block)
        time.sleep(0.3)
    return count


def running_threads():
    files = Path("/proc/self/task").glob("*/stat")
    try:
        return sum(each.read_text().rpartition(")")[2].split()[0] != "S" for each in files)
    except OSError:  # one has just ended
        return running_threads()


def serve_on_every_descriptor():
    """Closes what it did not open, as a daemon does. Returns how many clients it then accepts."""
    # No library could keep track of a file that is closed in the moment for which it is read.
    deadline = time.monotonic() + 30
    while running_threads() > 1:
        assert time.monotonic() < deadline, "another thread never slept"
        time.sleep(0.01)
    os.closerange(3, 64)
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(8)]
    clients = [socket.create_connection(each.getsockname()) for each in listeners]
    time.sleep(0.3)
    return len(select.select(listeners, [], [], 0)[0]), len(clients)


def keep_the_gil():
    """Answers once it has the GIL for good, and again when it is sent an empty line."""
    # Python could pass the GIL on between two calls, so a shell does the writing and the waiting.
    return ctypes.PyDLL(None).system(b"echo true; read line")


if __name__ == "__main__":
    for line in sys.stdin:
        try:
            value = eval(line)
        except KeyboardInterrupt:
            value = "interrupted"
        print(json.dumps(value, default=str), flush=True)
