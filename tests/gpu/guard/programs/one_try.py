"""one_try.py CASE: a call that tries once, or with the GIL, needs another framework's cache."""

import math
import sys
import threading
import traceback

import cupy
import torch
from ballast import free_and_total, leave_free
from turns import finish, first_line, wait_for_turn


def torch_block(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def mem_pool(nbytes):
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        return torch_block(nbytes), pool


def reduce_overhead(nbytes):
    """Compiled code calls a custom operator as it is, and that allocates without the GIL."""

    @torch.library.custom_op("one_try::block", mutates_args=())
    def block(like: torch.Tensor) -> torch.Tensor:
        return torch_block(nbytes)

    block.register_fake(lambda like: like.new_empty(nbytes))
    return torch.compile(lambda like: block(like), mode="reduce-overhead")(torch_block(1))


def inductor_buffer(nbytes):
    """Inductor allocates the product's memory itself, with the GIL held."""
    side = math.isqrt(nbytes // 4) // 256 * 256
    left, right = torch.ones(side, 64, device="cuda"), torch.ones(64, side, device="cuda")
    product = torch.compile(lambda a, b: a @ b, mode="reduce-overhead")(left, right)
    assert product[-1, -1].item() == 64
    return product


def storage(nbytes):
    """This allocates with the GIL held too, and must keep what the storage had."""
    values = torch.arange(1000, device="cuda")
    assert values.untyped_storage().resize_(nbytes).nbytes() == nbytes
    assert values.tolist() == list(range(1000))
    return values


def beside_statistics(nbytes):
    """Another thread keeps asking for the allocator's lock with the GIL held."""

    def watch():
        while not blocks:
            torch.cuda.memory_stats()
            is_watching.set()

    blocks, is_watching = [], threading.Event()
    threading.Thread(target=watch, daemon=True).start()
    is_watching.wait()
    blocks.append(torch_block(nbytes))
    return blocks


def cupy_without_pool(nbytes):
    cupy.cuda.set_allocator(None)
    return cupy.cuda.alloc(nbytes)


def main():
    case = globals()[sys.argv[1]]
    if case in (reduce_overhead, inductor_buffer):
        __import__("torch._inductor.compile_fx")  # It takes seconds, and needs no turn.
    wait_for_turn()
    total = free_and_total()[1]
    torch_block(1)
    cached = (torch_block if case is cupy_without_pool else cupy.cuda.alloc)(total // 4)
    leave_free(total // 40)
    del cached
    try:
        result = case(total // 20)
    except (torch.cuda.OutOfMemoryError, MemoryError, cupy.cuda.runtime.CUDARuntimeError) as error:
        traceback.print_exc(limit=-4)
        finish(passed=False, error=first_line(error))
    has_segments = torch.cuda.get_allocator_backend() == "native"
    segments = torch.cuda.memory_snapshot() if has_segments else []
    largest = max(segments, key=lambda each: each["total_size"], default={})
    finish(passed=result is not None, in_private_pool=any(largest.get("segment_pool_id", ())))


if __name__ == "__main__":
    main()
