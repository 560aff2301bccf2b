"""compute-sanitizer finds no bad access in the demo."""

import os
import shutil
import sys

import pytest

from tests.support.processes import run_command, tail

pytestmark = pytest.mark.gpu

SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])


def test_memcheck_is_clean(figure):
    sanitizer = shutil.which("compute-sanitizer", path=SEARCH_PATH)
    if not sanitizer:
        pytest.skip("needs compute-sanitizer, from the CUDA toolkit")
    # Filling the GPU makes allocations fail on purpose.
    options = ["--tool", "memcheck", "--report-api-errors", "no", "--error-exitcode", "9"]
    demo = [sys.executable, "-m", "cudaretry", "demo", "--force"]  # pytest has a context there
    result = run_command([sanitizer, *options, *demo], timeout=100, check=False)
    output = tail(result.stdout, result.stderr)
    if "Device not supported" in result.stdout + result.stderr:
        pytest.skip("compute-sanitizer does not support this device")
    assert result.returncode == 0, output
    assert "Running on GPU 0" in result.stdout
    assert "Both results are correct" in output
    assert "ERROR SUMMARY: 0 errors" in output
    figure("compute-sanitizer memcheck of the demo: 0 errors")
