"""The command line's skeleton, and `cudaretry demo`."""

import re
import sys

import pytest

import cudaretry
from cudaretry.testing import environment
from tests.support.processes import run_command, start_python

SIMULATOR_NOTICE = "Running on the simulator, not on a real GPU"


def cli(*arguments, **options):
    return run_command([sys.executable, "-m", "cudaretry", *arguments], **options)


def hold_a_context(cuda):
    print("ready")
    input()


def test_version_is_the_packages():
    assert cli("--version").stdout == f"cudaretry {cudaretry.__version__}\n"


@pytest.mark.parametrize("arguments", [["--help"], ["demo", "--help"]])
def test_help_has_examples(arguments):
    assert "examples:\n  cudaretry " in cli(*arguments).stdout


def test_no_command_lists_the_commands():
    result = cli(check=False)
    assert result.returncode == 2
    assert re.search(r"^ +demo +fill the GPU", result.stderr, re.MULTILINE)


@pytest.mark.parametrize("arguments", [["dmeo"], ["--loud"], ["demo", "--loud"]])
def test_a_mistake_is_named_in_one_line(arguments):
    result = cli(*arguments, check=False)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert arguments[-1] in line


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("arguments", "closing", "status"),
    [
        (["plugins"], ">&-", 0),
        (["explain", "700"], ">&-", 0),
        (["explain", "missing.log"], "2>&-", 1),
        (["doctor"], "<&- >&- 2>&-", 0),
        (["run", "sh", "-c", "! test -e /dev/fd/0 -o -e /dev/fd/1"], "<&- >&-", 0),
    ],
)
def test_a_closed_stream_only_loses_its_text(arguments, closing, status):
    shell = ["sh", "-c", f'exec "$@" {closing}', "sh"]
    result = run_command([*shell, sys.executable, "-m", "cudaretry", *arguments], check=False)
    assert (result.returncode, result.stdout, result.stderr) == (status, "", "")


def test_commands_are_imported_only_when_asked_for(run_python):
    source = """
        import sys
        from cudaretry._cli import main
        main([])
        print([name for name in sys.modules if name.startswith("cudaretry._cli.")])
    """
    assert run_python(source).stdout == "[]\n"


@pytest.mark.quick
def test_the_demo_fails_unaided_and_then_gets_right_answers():
    output = cli("demo", "--force").stdout
    assert "cublasCreate returned CUBLAS_STATUS_ALLOC_FAILED" in output
    assert re.search("cufftPlan1d returned CUFFT_(INTERNAL_ERROR|ALLOC_FAILED)", output)
    assert len(re.findall("log: .*demo-cache", output)) == 2
    errors = [float(text) for text in re.findall(r"largest error (\S+)", output)]
    assert len(errors) == 2
    assert all(0 < error < 1e-4 for error in errors)


def test_the_simulator_is_used_when_asked_for_and_needs_no_numpy(run_python):
    source = """
        import sys
        sys.modules["numpy"] = None
        from cudaretry._cli import main
        sys.exit(main(["demo", "--simulator"]))
    """
    lines = run_python(source, simulator=False).stdout.splitlines()
    assert lines[0] == f"{SIMULATOR_NOTICE} (as asked)."
    assert lines[-1] == "Both results are correct."


def test_without_a_gpu_the_first_line_says_that_it_is_simulated():
    lines = cli("demo", env={"CUDA_VISIBLE_DEVICES": ""}, simulator=False).stdout.splitlines()
    assert lines[0].startswith(SIMULATOR_NOTICE)
    assert re.search("no NVIDIA driver|cuInit returned", lines[0])
    assert lines[-1] == "Both results are correct."


def test_a_gpu_that_another_process_uses_is_not_filled():
    with start_python(hold_a_context) as other:
        assert other.stdout.readline() == "ready\n"
        result = cli("demo", check=False)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "another process is using it" in line
    assert "--force" in line
    assert "idle cache" not in result.stdout


@pytest.mark.simulator
def test_the_demo_does_not_mistake_itself_for_another_process():
    unused_gpus = environment(memory="2G")
    assert "Both results are correct." in cli("demo", env=unused_gpus).stdout


@pytest.mark.simulator
def test_a_failure_is_one_line_and_no_traceback():
    result = cli("demo", env=environment(memory="340M"), check=False)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert line.startswith("cudaretry demo: ")
    assert "out of memory" in line
