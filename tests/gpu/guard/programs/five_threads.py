"""Five threads share 8 GiB: five_threads.py SECONDS empty|resize.

PyTorch and CuPy each allocate in bursts, and each multiply on ever new threads. The fifth thread
reads PyTorch's statistics, which is not counted in the rate.
"""

import gc
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import torch
from ballast import GIB, MIB, leave_free
from turns import finish, first_line, wait_for_turn

SIZE = 256


def empty(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def resize(nbytes):
    """This allocates with the GIL held."""
    storage = empty(0).untyped_storage()
    storage.resize_(nbytes)
    return storage


def bursts(allocate, seed):
    choose = random.Random(seed).randint
    return lambda: [allocate(choose(128, 1024) * MIB) for _ in range(choose(1, 3))]


def matmuls(ones):
    def multiply():
        assert (ones @ ones)[0, 0].item() == SIZE, "wrong product"

    def on_a_new_thread():
        with ThreadPoolExecutor(1) as thread:
            thread.submit(multiply).result()

    on_a_new_thread()  # Loads the libraries.
    return on_a_new_thread


def main():
    seconds, allocate = float(sys.argv[1]), {"empty": empty, "resize": resize}[sys.argv[2]]
    gc.freeze()  # CuPy collects garbage at every failure, which is slow with PyTorch imported.
    wait_for_turn()
    ones = np.ones((SIZE, SIZE), dtype=np.float32)
    operations = {
        "torch_bursts": bursts(allocate, 1),
        "cupy_bursts": bursts(cupy.cuda.alloc, 2),
        "torch_matmuls": matmuls(torch.from_numpy(ones).cuda()),
        "cupy_matmuls": matmuls(cupy.asarray(ones)),
        "stats": torch.cuda.memory_stats,
    }
    leave_free(8 * GIB)
    done, errors = dict.fromkeys(operations, 0), []

    def repeat(name):
        while time.perf_counter() < start + seconds:
            try:
                operations[name]()
                done[name] += 1
            except Exception as error:
                errors.append(f"{name}: {first_line(error)}")

    threads = [threading.Thread(target=repeat, args=(name,)) for name in operations]
    start = time.perf_counter()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    rate = (sum(done.values()) - done["stats"]) / (time.perf_counter() - start)
    torch.cuda.synchronize()
    assert not any("wrong product" in error for error in errors)
    failed = Counter(error.partition(":")[0] for error in errors)
    finish(
        rate=round(rate), done=done, failed=failed, failures=len(errors), first_errors=errors[:3]
    )


if __name__ == "__main__":
    main()
