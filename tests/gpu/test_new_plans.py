"""cuFFT may return from planning while its tables are still on their way, on the legacy stream."""

import threading

import pytest

import cudaretry
from tests.support.leasing import threads
from tests.support.libraries import Fft

pytestmark = pytest.mark.gpu

PLANS = 200
BUSY_STREAMS = 16


def test_a_new_plans_stream_does_not_overtake_its_tables(run_python):
    """Busy streams hold up the copy, since they share the GPU's few queues with the legacy one."""

    def child(cuda):
        streams, stop = [cuda.create_stream() for _ in range(8)], threading.Event()
        ffts = [Fft(cuda, shape=(points,)) for points in (64, 256, 360)]
        cuda.kernel("spin")
        cudaretry.configure(max_plans=1)

        def occupy(stream):
            while not stop.is_set():
                cuda.launch("spin", 2_000_000, stream)
                cuda.launch("spin", 1, stream)
                cuda.synchronize(stream)

        overtaken = 0
        with threads(cuda, BUSY_STREAMS) as executor:
            jobs = [executor.submit(occupy, cuda.create_stream()) for _ in range(BUSY_STREAMS)]
            try:
                for turn in range(PLANS):
                    fft, stream = ffts[turn % len(ffts)], streams[turn % len(streams)]
                    fft.prepare()
                    with fft.lease(stream) as plan:
                        cuda.synchronize(stream)
                        overtaken += not cuda.stream_is_done(0)
                        cuda.synchronize(0)  # An FFT that ran now could fault the GPU.
                        fft.enqueue(plan)
                    fft.check(stream)
            finally:
                stop.set()
        assert not any(job.exception() for job in jobs)
        assert cudaretry.stats("cufft").handles_created == PLANS
        assert overtaken == 0, f"{overtaken} of {PLANS}"

    run_python(child)
