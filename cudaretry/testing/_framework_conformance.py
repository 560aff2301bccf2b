"""Finds the mistakes in a Framework that registration lets through."""

import gc
import importlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from ctypes import CDLL, byref, c_int, c_void_p

from cudaretry._core import adapters, framework_calls, framework_plugins, loaded
from cudaretry._core.framework import Framework
from cudaretry.testing._setup import simulate

_SIZE = 64 << 20


def check_framework(name: str, allocate: Callable[[int], object], *, real: bool = False) -> None:
    """Raise AssertionError, listing every fault, unless a registered or installed one is sound.

    `allocate(nbytes)` makes an array on the current GPU with the framework. The check holds one
    and drops another, and compares what `usage` says with what `reclaim` frees. It calls both on
    another thread, as the guard does. It runs on the simulator, unless `real` is set.
    """
    __tracebackhide__ = True
    simulator = None if real else simulate()
    violations = len(simulator.violations()) if simulator else 0
    framework_plugins.discover(everything=True)
    faults: list[str] = []
    if name in adapters.REGISTERED:
        importlib.import_module(name)
        try:
            faults.extend(_faults(adapters.REGISTERED[name][0], allocate))
        except _CallError as error:
            faults.append(str(error))
    else:
        _, fault = framework_plugins.GROUP.broken.get(name, ("", "it is not registered"))
        faults.append(fault)
    faults += simulator.violations()[violations:] if simulator else []
    if faults:
        raise AssertionError("\n- ".join([f"framework {name!r} does not conform:", *faults]))


class _CallError(Exception):
    """One of the framework's functions raised, or returned what it must not."""


class _Caller:
    """Calls a framework's functions on a new thread that has this thread's context."""

    def __init__(self, framework: Framework) -> None:
        self._framework, self._driver = framework, CDLL(loaded.DRIVER)
        self._context, device = c_void_p(), c_int()
        self._driver.cuCtxGetCurrent(byref(self._context))
        if self._driver.cuCtxGetDevice(byref(device)):
            raise _CallError("allocate left no CUDA context current")
        self._request = Framework.Request(device.value)

    def _call(self, field: str, check: Callable[[object], object]) -> object:
        def call() -> object:
            self._driver.cuCtxSetCurrent(self._context)
            result, current = getattr(self._framework, field)(self._request), c_void_p()
            self._driver.cuCtxGetCurrent(byref(current))
            if current.value != self._context.value:
                raise RuntimeError("it left another context current")
            return check(result)

        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(call).result()
            except Exception as error:
                raise _CallError(f"{field} failed on another thread: {error!r}") from None

    def usage(self) -> Framework.Usage:
        return framework_calls.checked_usage(self._call("usage", framework_calls.checked_usage))

    def reclaim(self) -> int:
        """Returns how much more is free on the GPU afterwards."""
        before = loaded.free_bytes() or 0
        if self._framework.reclaim:
            self._call("reclaim", framework_calls.checked_result)
        return (loaded.free_bytes() or 0) - before


def _faults(framework: Framework, allocate: Callable[[int], object]) -> Iterator[str]:
    if not framework.usage:
        yield "it has no usage, so no verdict can name it as a holder"
        return
    kept = allocate(_SIZE)
    ask = _Caller(framework)
    ask.reclaim()
    dropped = allocate(_SIZE)
    both = ask.usage()
    if both.live < 2 * _SIZE:
        yield f"with {2 * _SIZE} bytes in use, usage says {both}"
    if ask.reclaim() >= _SIZE:
        yield "reclaim freed memory that was in use"
        return
    del dropped
    gc.collect()
    one = ask.usage()
    if one.live > both.live - _SIZE:
        yield f"usage counts a dropped array as live: {one}"
    if framework.is_capturing and framework.is_capturing():
        yield "is_capturing is true with no capture open, so nothing would ever be freed"
    # The driver hands out memory in pages, so the figures need not agree exactly.
    freed, margin = ask.reclaim(), _SIZE // 4
    if one.idle > freed + margin:
        yield f"usage says {one.idle} bytes are idle, but {freed} were freed: the rest is stuck"
    elif freed > one.idle + _SIZE - margin:
        yield f"reclaim freed {freed} bytes, but usage said that only {one.idle} were idle"
    elif (after := ask.usage()).idle > margin or after.live < _SIZE:
        yield f"after reclaim, with {_SIZE} bytes in use, usage says {after}"
    del kept
