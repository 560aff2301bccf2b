"""The right pages move before a kernel, and no more is copied than must be."""

import ctypes

import pytest

from cudaretry.testing import environment
from tests.guard import plain
from tests.sharing.conftest import PROGRAM, Puppet
from tests.spill import marked
from tests.spill.marked import MiB
from tests.spill.squeezed import ARRAY, HEAVY, Squeezed, run
from tests.spill.tensors import Allocator
from tests.spill.test_nccl import start_nccl

pytestmark = pytest.mark.simulator
COUNT, LACKING = 24, 16 * MiB


def check_heavy_loop(gpu, arrays, lacking):
    """To move out what was used longest ago would bring in every array in every step."""
    traffic = gpu.settle(lambda: gpu.scan(arrays))
    assert traffic.by_kernels == 0
    assert 0 < lacking <= traffic.to_device <= 1.5 * lacking, (traffic, lacking)
    gpu.check()
    return traffic


@pytest.mark.parametrize("kind", ["blocks", "mapped pages"])
def test_a_heavy_kernels_pages_come_in_and_leave_with_no_copy(guard, kind):
    def program(sim):
        gpu = Squeezed(sim)
        if kind == "blocks":
            arrays = gpu.arrays(COUNT)
        else:
            arrays = [gpu.segment(1, mib=ARRAY // MiB, by=None)[0] for _ in range(COUNT)]
        gpu.push_out(LACKING)
        assert check_heavy_loop(gpu, arrays, sim.host_bytes()).to_host == 0

    run(guard, program)


def test_only_the_named_part_of_a_large_block_comes_in(guard):
    def program(sim):
        gpu, page = Squeezed(sim), 32 * MiB
        start = gpu.block(5 * page // MiB)
        arrays = range(start, start + 5 * page, page // 2)
        gpu.push_out(page // 2)
        traffic = gpu.settle(lambda: gpu.scan(arrays, nbytes=page // 2), steps=3)
        assert traffic.by_kernels == 0
        assert page <= traffic.to_device <= 2 * page
        gpu.check()

    run(guard, program)


def test_memory_on_credit_is_paged_without_spill(guard):
    cache, borrowed = 256 * MiB, 96 * MiB

    def borrows(sim):
        gpu = Squeezed(sim)
        gpu.leave(ARRAY)
        arrays = gpu.arrays(borrowed // ARRAY)
        print(flush=True)
        input()
        gpu.fill()
        gpu.free_spare()
        check_heavy_loop(gpu, arrays, sim.host_bytes())

    guard.variables |= environment(memory=16 << 30) | {"CUDARETRY_SHARE_AFTER": 0}
    guard.variables |= {"CUDARETRY_RECLAIM_TIMEOUT": 30}
    with guard.start(PROGRAM) as process:
        (lender := Puppet(process))(f"cache({cache})")
        with guard.start(borrows) as borrower:
            assert borrower.stdout.readline(), borrower.stderr.read()
            assert lender(f"allocate({cache - borrowed + ARRAY})") == 0
            errors = borrower.communicate("\n", timeout=60)[1]
            assert borrower.returncode == 0, errors


def test_changed_pages_are_copied_out(guard):
    def program(sim):
        gpu = Squeezed(sim)
        arrays = gpu.arrays(COUNT)
        gpu.push_out(LACKING)

        def step():
            for address in arrays:
                gpu.scan([address])
                gpu.kernels.flip(address + 8, 1)

        traffic = gpu.settle(step)
        assert traffic.to_host >= traffic.to_device / 2 > 0

    run(guard, program)


def test_empty_pages_are_not_copied(guard):
    def program(sim):
        gpu = Squeezed(sim)
        allocator = Allocator(gpu, segment_mib=2)
        allocator.new(ARRAY)  # Reports begin only after the first segment has been made.
        # Each size has a segment of its own, and only one holds a tensor at a time.
        sizes = range(4 * MiB, 16 * MiB, 2 * MiB)
        for tensor in [allocator.new(nbytes) for nbytes in sizes]:
            allocator.delete(tensor)
        gpu.push_out(LACKING)

        def step():
            for nbytes in sizes:
                tensor = allocator.new(nbytes)
                gpu.scan([tensor], nbytes=nbytes)
                assert not gpu.on_host(tensor) or not is_settled
                allocator.delete(tensor)
                gpu.work()

        is_settled = False
        gpu.settle(step)
        is_settled, remaps = True, sim.calls("cuMemMap")
        assert gpu.traffic_of(step) == (0, 0, 0)
        assert sim.calls("cuMemMap") > remaps

    run(guard, program)


@pytest.mark.parametrize("passes", [1, 0], ids=["once", "sparsely"])
def test_what_is_read_lightly_stays_in_host_ram(guard, passes):
    def program(sim):
        gpu = Squeezed(sim)
        heavy, light = gpu.arrays(8), gpu.arrays(16)
        gpu.push_out(LACKING)
        assert gpu.on_host(heavy[0])
        lacking = sim.host_bytes()

        def step():
            gpu.scan(heavy)
            for address in light:  # another grid makes it another site
                gpu.kernels.launch("scan", address, ARRAY, passes, blocks=64)
                gpu.do("cuCtxSynchronize")

        assert gpu.settle(step) == (lacking, 0, 0)
        assert not any(map(gpu.on_host, heavy))

    run(guard, program)


def test_nothing_is_paged_while_graphs_are_launched(guard):
    def program(sim):
        gpu = Squeezed(sim)
        arrays, stream = gpu.arrays(COUNT), gpu.begin_capture()
        gpu.do("cuMemsetD8Async", gpu.scratch, 1, 4, stream)
        graph = gpu.get("cuGraphInstantiateWithFlags", gpu.end_capture(stream), 0)
        gpu.push_out(LACKING)
        lacking = sim.host_bytes()
        traffic = gpu.settle(lambda: (gpu.do("cuGraphLaunch", graph, stream), gpu.scan(arrays)))
        assert traffic == (lacking, 0, 0)
        for _ in range(2048):
            gpu.kernels.scan(gpu.scratch, 8)
        check_heavy_loop(gpu, arrays, lacking)

    run(guard, program)


def test_nothing_is_paged_before_nccls_own_launch(guard):
    def program(sim):
        gpu = Squeezed(sim)
        arrays = gpu.arrays(COUNT)
        gpu.push_out(LACKING)
        check_heavy_loop(gpu, arrays, sim.host_bytes())
        away = next(filter(gpu.on_host, arrays))
        values = (ctypes.c_uint64 * 3)(away, ARRAY, HEAVY)
        pointers = (ctypes.c_void_p * 3)(*(ctypes.addressof(values) + 8 * i for i in range(3)))
        launch = gpu.driver.cuLaunchKernel, ctypes.c_void_p(gpu.kernels.functions["scan"]), pointers
        start_nccl(gpu)
        for caller, stays in (("nccl", True), ("cupy", False)):
            for _ in range(3):
                assert plain.stand_in(caller).launch_one_thread(*launch) == 0
                gpu.do("cuCtxSynchronize")
            assert gpu.on_host(away) == stays, caller

    run(guard, program)


def test_launches_are_read_only_while_something_is_in_host_ram(guard):
    def program(sim):
        gpu = Squeezed(sim)
        arrays = gpu.arrays(COUNT)

        def is_read():
            before = gpu.launches_read()
            gpu.scan(arrays[-1:])
            return gpu.launches_read() > before

        assert not is_read()
        gpu.push_out(LACKING)
        assert is_read()
        for address in arrays[:-1]:
            gpu.drop(address)
        marked.until(lambda: not is_read())

    run(guard, program)


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (3.26, "takes about 3.3 times as long as it would if it fitted on GPU 0"),
        (
            0,
            "still works from host RAM, which can be many times slower, and its kernels on GPU 0"
            " cannot be followed",
        ),
    ],
    ids=["followed", "not followed"],
)
def test_a_slow_job_is_told_what_would_cure_it(guard, times, words):
    def program(sim):
        gpu = Squeezed(sim)
        gpu.arrays(COUNT)
        tell = ctypes.CDLL("libcudaretry.so.1").cudaretry_observe_slow_job
        figures = ctypes.c_double(times), ctypes.c_uint64(3 << 29)
        tell(0, *figures)  # nothing is in host RAM yet
        gpu.push_out(LACKING)
        for device in (-1, 0, 1, 1000):
            tell(device, *figures)
        print(sim.host_bytes())

    result = run(guard, program)
    (told,) = [each for each in guard.events("spilling") if "This job" in each["text"]]
    assert told["text"] == f"This job {words}. 1.5 GiB more GPU memory would cure that"
    assert (told["device"], told["needed_bytes"]) == (0, 3 << 29)
    assert told["host_bytes"] == int(result.stdout)
    assert f"cudaretry: {told['text']}" in result.stderr.splitlines()
