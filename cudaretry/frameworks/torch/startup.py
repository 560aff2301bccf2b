"""Adjusts PyTorch for the guard as it is imported, and never imports it."""

import os
import sys

from cudaretry import _native
from cudaretry._core.adapters import REGISTERED, ImportWatcher, is_imported

_RELEASE_LOCK = "release_lock_on_cudamalloc"
_OLD_VARIABLE, _NEW_VARIABLE = VARIABLES = "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"
# As the program was started, if the guard loaded this. What differs later is the program's doing.
INHERITED = {name: os.environ.get(name) for name in VARIABLES}
_variables_set: set[str] = set()


def _variable_to_create() -> str | None:
    """None for PyTorch 2.9, which warns about the old variable and ignores the new."""
    import re
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("torch")
    try:
        with open(
            os.path.join(os.path.dirname((spec and spec.origin) or ""), "version.py")
        ) as file:
            version = re.search(r"__version__ = .(\d+)\.(\d+)", file.read())
    except (OSError, ValueError):
        version = None
    number = (int(version[1]), int(version[2])) if version else (0, 0)
    if number == (2, 9):
        return None
    return _NEW_VARIABLE if number > (2, 9) else _OLD_VARIABLE


def _release_allocator_lock() -> None:
    """Has PyTorch drop its allocator's lock during cudaMalloc.

    Otherwise a thread that waits for that lock while holding the GIL would block the reclaimers.
    The old variable wholly overrides the new, so setting it would hide what the user sets later.
    `os.environ` is left alone, or the program's own `setdefault` would do nothing.
    """
    while _variables_set:  # left by an earlier find_spec("torch") that imported nothing
        if (name := _variables_set.pop()) not in os.environ:
            os.unsetenv(name)
    variable = next((name for name in (_OLD_VARIABLE, _NEW_VARIABLE) if name in os.environ), None)
    settings = os.environ[variable].strip(", ") if variable else ""
    variable = variable or _variable_to_create()
    if variable and _RELEASE_LOCK not in settings and "cudaMallocAsync" not in settings:
        os.putenv(variable, ",".join(filter(None, (settings, f"{_RELEASE_LOCK}:True"))))
        _variables_set.add(variable)


def _cap_plans() -> None:
    torch = sys.modules["torch"]
    for device in range(torch.cuda.device_count()):
        torch.backends.cuda.cufft_plan_cache[device].max_size = int(_native.setting("fft_plans"))


def cap_plans_when_cuda_starts() -> None:
    if _native.setting("fft_plans"):
        sys.modules["torch.cuda"]._lazy_call(_cap_plans)


def _on_import(name: str) -> bool:
    if name == "torch":
        _release_allocator_lock()
    elif name.startswith("torch.") and is_imported("torch.cuda"):
        cap_plans_when_cuda_starts()
        return True
    return False


def _add_second_tries(_importing: str) -> bool:
    """Returns True once nothing is left to do. A program that uses only PyTorch is left as it is.

    It runs inside each of the program's imports, so it must not raise.
    """
    try:
        if not (is_imported("torch.storage") and is_imported("torch.cuda")):
            return False
        others = (each.name for each, _ in REGISTERED.copy().values() if each.reclaim)
        if _importing.startswith("cudaretry.") or not any(
            sys.modules.get(name) for name in others if name != "torch"
        ):
            return False
        from cudaretry.frameworks.torch import second_try

        second_try.wrap()
    except Exception:  # PyTorch is a mock, failed to import, or has changed its private names
        return True
    return True


def watch() -> None:
    if not _native.setting("keep_allocators") and not _add_second_tries(""):
        ImportWatcher(_add_second_tries)
    if is_imported("torch.cuda"):
        cap_plans_when_cuda_starts()
    else:
        ImportWatcher(_on_import)
