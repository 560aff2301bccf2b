"""Runs the property tests in tests/native, which `make sanitize` runs too."""

import functools
from pathlib import Path

import pytest

from cudaretry.testing import environment
from tests.spill.scene import ALONE, SPILL
from tests.support.processes import ROOT

pytestmark = pytest.mark.simulator


@pytest.fixture(scope="module")
def model(cc, stand_ins, tmp_path_factory):
    driver = Path(environment()["LD_LIBRARY_PATH"].split(":")[0], "libcuda.so.1")
    headers = f"-I{ROOT}/native/sim", f"-I{ROOT}/tests/guard/torch_stand_in"
    # Two of these have call_under_lock, and the allocator's must be the one that is found.
    torch = f"-L{stand_ins}", f"-Wl,-rpath,{stand_ins}", "-lc10_cuda", "-ltorch_cuda", "-lc10"

    @functools.cache
    def built(name):
        program = tmp_path_factory.mktemp("model") / name
        cc(
            "-pthread",
            *headers,
            ROOT / f"tests/native/{name}.c",
            driver,
            *torch,
            "-ldl",
            "-o",
            program,
        )
        return program

    return built


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_threads_see_their_own_data_while_blocks_move(guard, model, seed):
    result = guard.command(*SPILL, model("spill_model"), seed, 600, env=ALONE)
    assert int(result.stdout.split()[0]) > 0


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_threads_see_their_own_tensors_while_pages_are_exchanged(guard, model, seed):
    variables = ALONE | {"CUDASIM_MEMORY": "416M"}
    result = guard.command(*SPILL, model("paging_model"), seed, 100, env=variables)
    assert int(result.stdout.split()[0]) > 0
