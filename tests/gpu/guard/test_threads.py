"""Five threads compete for 8 GiB, one of them taking PyTorch's allocator lock with the GIL held."""

import statistics

import pytest

from tests.gpu.guard.jobs import PROGRAMS, SIDES, Job, Queue, ratio, require_success

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(300)]

PROGRAM = PROGRAMS / "five_threads.py"
VARIANTS = {
    f"{allocator}-{call}": (allocator, call)
    for allocator in ("default", "expandable", "async")
    for call in ("empty", "resize")
}
# The rate follows how the threads happen to share the GIL, so one pair of runs says little.
PAIRS = range(7)
JOBS = {
    (pair, side): Job([PROGRAM, 3, "empty"], guard)
    for pair in PAIRS
    for side, guard in SIDES.items()
}
TIMEOUT = 25


@pytest.fixture(scope="module")
def queue(tmp_path_factory):
    with Queue(JOBS, tmp_path_factory, ahead=len(JOBS)) as jobs:
        yield jobs


def summary(run):
    if "rate" not in run.report:
        return run.ending
    return "{failures} failures {failed}, {rate} operations/s {done}".format(**run.report)


def guard_summary(run):
    return f"{summary(run)}, {len(run.rescues)} rescues, {run.missed_deadlines} missed deadlines"


def test_nothing_fails_or_misses_a_deadline(queue, figure):
    pairs = [[queue.run_timed((pair, side), TIMEOUT) for side in SIDES] for pair in PAIRS]
    for bare, guarded in pairs:
        figure(f"five threads: guarded {guard_summary(guarded)}; bare {summary(bare)}")
        require_success(bare, guarded)
    rates = [
        statistics.median(run.report["rate"] for run in side) for side in zip(*pairs, strict=True)
    ]
    figure(f"five threads: median rate ratio {ratio(rates[1], rates[0])} over {len(PAIRS)} pairs")
    for _, guarded in pairs:
        assert guarded.report["failures"] == 0, guarded.details
        assert guarded.missed_deadlines == 0, guarded.details


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    jobs = {
        (variant, side): Job([PROGRAM, 3, call], guard, allocator)
        for variant, (allocator, call) in VARIANTS.items()
        for side, guard in SIDES.items()
    }
    with Queue(jobs, tmp_path_factory, ahead=len(jobs)) as queue:
        yield queue


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_allocator(variants, variant, figure):
    bare, guarded = (variants.run_timed((variant, side), TIMEOUT) for side in SIDES)
    figure(f"five threads, {variant}: guarded {guard_summary(guarded)}; bare {summary(bare)}")
    require_success(guarded)
    assert guarded.report["rate"] > 0, guarded.details
    assert guarded.report["failures"] == guarded.missed_deadlines == 0, guarded.details
