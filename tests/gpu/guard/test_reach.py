"""Rescues that need no Python, and rescues of allocators that try only once."""

import importlib.metadata
import subprocess
from pathlib import Path

import pytest

from tests.gpu.guard.jobs import PROGRAMS, SIDES, Job, Queue, require_success

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(200)]

# Each case's arguments for Python, and whose cache must rescue it. After a hyphen, the allocator.
CASES = {
    "gil_held": ([PROGRAMS / "first_cublas.py"], "torch"),
    "mem_pool": ([PROGRAMS / "one_try.py", "mem_pool"], "cupy"),
    "cupy_without_pool": ([PROGRAMS / "one_try.py", "cupy_without_pool"], "torch"),
    "reduce_overhead": ([PROGRAMS / "one_try.py", "reduce_overhead"], "cupy"),
    "inductor_buffer": ([PROGRAMS / "one_try.py", "inductor_buffer"], "cupy"),
    "storage": ([PROGRAMS / "one_try.py", "storage"], "cupy"),
    "statistics-expandable": ([PROGRAMS / "one_try.py", "beside_statistics"], "cupy"),
    "statistics-async": ([PROGRAMS / "one_try.py", "beside_statistics"], "cupy"),
}
ONE_COMPILER = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
JOBS = {
    (case, side): Job(arguments, guard, case.partition("-")[2] or "default", ONE_COMPILER)
    for case, (arguments, _) in CASES.items()
    for side, guard in SIDES.items()
}
EXEC = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"


def compiler_command(torch, program):
    return [
        *("g++", "-std=c++20", PROGRAMS / "libtorch.cpp", "-o", program),
        *(f"-I{torch}/include", f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib"),
        "-Wl,--no-as-needed,--allow-shlib-undefined",
        *("-ltorch_cuda", "-ltorch_cpu", "-lc10_cuda", "-lc10", "-ldl"),
    ]


@pytest.fixture(scope="module")
def libtorch(tmp_path_factory):
    """Compiles while the other cases run. Yields a function that returns the program's command."""
    torch = Path(importlib.metadata.distribution("torch").locate_file("torch"))
    program = tmp_path_factory.mktemp("libtorch") / "program"
    cublas = "libcublas.so.13" if (torch.parent / "nvidia/cu13").exists() else "libcublas.so.12"
    with subprocess.Popen(compiler_command(torch, program)) as compiler:

        def command():
            assert compiler.wait() == 0
            return [program, cublas]

        yield command


@pytest.fixture(scope="module")
def queue(request, tmp_path_factory):
    if any("libtorch" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("libtorch")
    with Queue(JOBS, tmp_path_factory) as jobs:
        yield jobs


def check_rescue(case, giver, bare, guarded, figure):
    freed = [step for event in guarded.rescues for step in event["steps"] if step["bytes"]]
    figure(
        f"{case}: passed bare {bare.report.get('passed')}, guarded {guarded.report.get('passed')}; "
        f"{' | '.join(event['text'] for event in guarded.rescues)}"
    )
    require_success(bare, guarded)
    assert not bare.report["passed"], bare.details
    assert guarded.report["passed"], guarded.details
    assert giver in [step["name"] for step in freed], guarded.details


@pytest.mark.parametrize("case", CASES)
@pytest.mark.quick("gil_held", "mem_pool", "storage", "statistics-async")
def test_a_python_program_is_rescued(queue, case, figure):
    bare, guarded = (queue.run((case, side)) for side in SIDES)
    check_rescue(case, CASES[case][1], bare, guarded, figure)
    if case in ("mem_pool", "reduce_overhead", "inductor_buffer"):
        assert guarded.report["in_private_pool"], guarded.details


def test_a_libtorch_program_is_rescued(libtorch, tmp_path_factory, figure):
    jobs = {side: Job(["-c", EXEC, *libtorch()], guard) for side, guard in SIDES.items()}
    with Queue(jobs, tmp_path_factory) as queue:
        bare, guarded = (queue.run(side) for side in SIDES)
    check_rescue("libtorch", "torch", bare, guarded, figure)
