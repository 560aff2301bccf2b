"""cuFFT may return from planning while its tables are still on their way, on the legacy stream."""

import threading

import pytest

import cudaretry
from tests.support.leasing import threads
from tests.support.libraries import Fft

pytestmark = pytest.mark.gpu

PLANS = 150


def test_a_new_plan_is_right_at_once_while_the_legacy_stream_is_busy(run_python):
    def child(cuda):
        stream, stop = cuda.create_stream(), threading.Event()
        ffts = [Fft(cuda, shape=(points,)) for points in (64, 256, 360)]
        cuda.kernel("spin")
        cudaretry.configure(max_plans=1)

        def occupy_legacy_stream():
            while not stop.is_set():
                cuda.launch("spin", 1_000_000)
                cuda.synchronize(0)

        with threads(cuda, 2) as executor:
            jobs = [executor.submit(occupy_legacy_stream) for _ in range(2)]
            try:
                for turn in range(PLANS):
                    fft = ffts[turn % len(ffts)]
                    fft.prepare()
                    with fft.lease(stream) as plan:
                        fft.enqueue(plan)
                    fft.check(stream)
            finally:
                stop.set()
        assert not any(job.exception() for job in jobs)
        assert cudaretry.stats("cufft").handles_created == PLANS

    run_python(child)
