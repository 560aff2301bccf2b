"""cuBLAS leaks whenever a create fails, so a create that is bound to fail is not made.

The pool remembers failures for the life of its process, so each case has one of its own.
"""

import threading
import time

import pytest

import cudaretry
from tests.support.cuda import MiB
from tests.support.leasing import leased_address, leased_value, threads

CREATE = "cublasCreate_v2"
TOO_LITTLE = 40 * MiB
NOT_INITIALIZED, ALLOC_FAILED = 1, 3


def fail_once(cuda, library="cublas", leave=TOO_LITTLE):
    leased_value(library)  # The first handle also loads what the context keeps.
    cudaretry.reclaim()
    cache = cuda.idle_cache(leave)
    leased_value(library)
    assert cache.nbytes == 0
    cache.close()
    cudaretry.reclaim()


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cublas", "cusolver"])
def test_rescue_after_rescue_loses_no_memory(run_python, library):
    def child(cuda, library):
        cuda.fill(leave=512 * MiB)
        fail_once(cuda, library)
        before = cuda.free_memory()
        for _ in range(100):
            fail_once(cuda, library)
        assert cudaretry.stats().rescues == 101
        assert before - cuda.free_memory() <= 2 * MiB  # 13 MiB if each had failed

    run_python(child, library)


def test_a_create_that_failed_is_not_made_again_until_there_is_room(run_python):
    def child(sim, cuda):
        events = []
        cudaretry.on_event(lambda event: event.outcome == "rescued" and events.append(event))
        fail_once(cuda)
        cuda.idle_cache(TOO_LITTLE)
        before = sim.calls(CREATE)
        leased_value()
        assert sim.calls(CREATE) == before + 1
        assert [(event.call, event.status) for event in events] == [("cublasCreate", 3)] * 2
        assert ["from an earlier call" in event.text for event in events] == [False, True]

    run_python(child, simulator=True)


def test_with_more_free_than_ever_failed_nothing_is_reclaimed(run_python):
    def child(sim, cuda):
        fail_once(cuda)
        cache = cuda.idle_cache(70 * MiB)
        leased_value()
        assert not cache.requests

    run_python(child, simulator=True)


def test_a_verdict_of_failure_rests_on_a_real_call(run_python):
    def child(sim, cuda):
        fail_once(cuda)
        cuda.fill(TOO_LITTLE)
        before = sim.calls(CREATE)
        sim.fail(CREATE, status=NOT_INITIALIZED)
        with pytest.raises(cudaretry.OutOfMemoryError) as caught:
            leased_value()
        assert (caught.value.status, sim.calls(CREATE)) == (NOT_INITIALIZED, before + 1)

    run_python(child, simulator=True)


def test_a_failure_that_was_a_fluke_is_unlearnt(run_python):
    def child(sim, cuda):
        cuda.fill(100 * MiB)
        sim.fail(CREATE, status=ALLOC_FAILED)
        with pytest.raises(cudaretry.OutOfMemoryError):
            leased_value()
        asked = []
        cudaretry.add_reclaimer(lambda *need: asked.append(need) or 0, name="nothing")
        leased_value()
        assert (len(asked), cudaretry.stats().rescues) == (1, 0)
        cudaretry.reclaim()
        asked.clear()
        leased_value()
        assert not asked

    run_python(child, simulator=True)


def test_scratch_does_not_take_what_a_create_has_found_free_nor_wait_long_for_it(run_python):
    def child(sim, cuda):
        statuses, creating, go_on = [ALLOC_FAILED], threading.Event(), threading.Event()

        def create(library, handle):
            if statuses:
                return statuses.pop()
            creating.set()
            go_on.wait(30)
            handle.value = 1
            return 0

        table = {ALLOC_FAILED: ("SLOW_ALLOC_FAILED", "out_of_memory")}
        cudaretry.register(cudaretry.Plugin("slow", table, create=create, destroy=lambda *_: 0))
        fill = cuda.fill(TOO_LITTLE)
        with pytest.raises(cudaretry.OutOfMemoryError):
            leased_value("slow")
        fill.release()
        with threads(cuda) as executor:
            lease = executor.submit(leased_value, "slow")
            assert creating.wait(30)
            start = time.monotonic()
            leased_address(MiB)
            assert time.monotonic() - start >= 0.05
            assert not lease.done()
            go_on.set()
            assert lease.result() == 1

    run_python(child, simulator=True)


def test_a_wait_tries_less_and_less_often_while_nothing_comes_free(cuda):
    tries = []
    cuda.fill()
    with pytest.raises(cudaretry.OutOfMemoryError):
        cudaretry.call("cublas", lambda: tries.append(1) or ALLOC_FAILED, wait=3.2)
    assert len(tries) <= 4  # at once, after 0.5 s and 1.5 s, and at the end
