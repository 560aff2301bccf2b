"""The planner on the traces of real jobs, in its last step of each. See traces/README.md."""

import lzma
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.processes import ROOT

PLANNER = ("trace", "forecast", "ranking", "planner")
COSTLY = 60  # microseconds for each MiB, which is twice a copy


class Job(NamedTuple):
    kind: str
    room: int
    step: int
    # In multiples of what is lacking. All of that must cross the link in each step, and in training
    # most of it both ways.
    most_copied: float
    most_crossed: float  # copied, or used in place
    most_exchanges: int
    most_steps_in_period: int = 1  # With changing shapes, an earlier step can be the better match.
    costly_launches: int = 0  # that use a few MiB in place, for less than moving their page


JOBS = {
    "transformer": Job("training", 3112, 502, 2.1, 2.15, most_exchanges=13, costly_launches=3),
    "resnet": Job("training", 4006, 974, 1.85, 1.9, most_exchanges=11, costly_launches=1),
    "llama": Job("training", 11218, 2449, 1.65, 1.9, most_exchanges=26),
    "ragged": Job("training", 15776, 2450, 2.6, 2.65, most_exchanges=190, most_steps_in_period=2),
    "prefill": Job("inference", 6686, 825, 1.1, 1.25, most_exchanges=32, most_steps_in_period=2),
    "flux": Job("inference", 8492, 1347, 0.4, 1.2, most_exchanges=15),
    "decoding": Job("inference", 6600, 945, 0.02, 1.05, most_exchanges=0),
}


@pytest.fixture(scope="module")
def replay(cc, tmp_path_factory):
    program, guard = tmp_path_factory.mktemp("replay") / "replay", ROOT / "native/guard"
    planner = [guard / f"spill/plan/{name}.c" for name in PLANNER]
    cc(f"-I{guard}", ROOT / "tests/native/replay.c", *planner, "-o", program)
    return program


def launches_in(trace):
    """Yields each launch's cost, and the MiB of pages that then hold data."""
    sizes, live = {}, {}
    for line in trace.splitlines():
        kind, number, *rest = line.split(maxsplit=3)
        if kind == "L":
            yield float(rest[0]), sum(live.values())
        if kind == "P":
            sizes[number] = int(rest[0])
        if kind in "PEF":
            live[number] = 0 if kind == "E" else sizes[number]


@pytest.mark.parametrize("name", JOBS)
def test_a_settled_step_moves_little_more_than_it_must(replay, name):
    job = JOBS[name]
    trace = lzma.decompress((Path(__file__).parent / f"traces/{name}.xz").read_bytes()).decode()
    output = subprocess.check_output([replay, str(job.room), job.kind], input=trace, text=True)
    rows = [map(float, line.split()) for line in output.splitlines()[-job.step :]]
    periods, copied, exchanges, in_place = zip(*rows, strict=True)
    costs, live = zip(*list(launches_in(trace))[-job.step :], strict=True)
    lacking = max(live) - job.room

    assert min(periods) == job.step
    assert set(periods) <= {job.step * (1 + more) for more in range(job.most_steps_in_period)}
    assert sum(exchanges) <= job.most_exchanges
    assert sum(copied) <= job.most_copied * lacking
    # Less than is lacking would mean that the replay has lost count.
    assert 0.95 * lacking <= sum(copied) + sum(in_place) <= job.most_crossed * lacking
    used_in_place = [(cost, mib) for cost, mib in zip(costs, in_place, strict=True) if mib]
    assert sum(cost > COSTLY for cost, _ in used_in_place) <= job.costly_launches
    assert sum(cost * mib for cost, mib in used_in_place) <= COSTLY * sum(in_place)
    assert all(cost >= 0 for cost, _ in used_in_place)  # An untimed launch may be costly too.
