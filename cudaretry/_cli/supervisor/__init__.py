"""Supervises a command: restarts it, or ends it, when its CUDA context has died."""

import contextlib
import os
import resource
import shlex
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from cudaretry._cli.messages import warn
from cudaretry._cli.supervisor import processes, verdicts
from cudaretry._cli.supervisor.relay import Relay

DEAD_STATUS = 86
_POLL = 0.2
_TIME_TO_FAIL_BY_ITSELF = 2.0
_TIME_TO_STOP = 10.0
_LONGEST_BACK_OFF = 60.0
# Programs survive running out of memory, so an old shortage says nothing of why one ended.
_RECENT = 60.0


@dataclass(frozen=True)
class Policy:
    restarts: int
    restart_on: frozenset[str]
    blocking_on_restart: bool
    exit_on_dead: bool
    dead_status: int | None
    on_end: Callable[[int, int, str | None], None] | None = None  # given pid, status and cause


class _Run:
    """One start of the command."""

    def __init__(self, relay: Relay, execute: Callable[[], int], exit_on_dead: bool) -> None:
        self.ended_by_us = False
        self._relay = relay
        with verdicts.collecting() as self._verdicts:
            relay.start(lambda: self._start(execute))
            while (status := relay.poll(_POLL)) is None:
                self._verdicts.read()
                if exit_on_dead and (since := self._verdicts.dead_since):
                    self._end_it(time.monotonic() - since - _TIME_TO_FAIL_BY_ITSELF)
            self._verdicts.read()
        self.status = status
        self.settings = self._verdicts.settings

    def _start(self, execute: Callable[[], int]) -> int:
        os.environ[verdicts.FILE_VARIABLE] = self._verdicts.path
        return execute()

    def _end_it(self, overdue: float) -> None:
        if overdue > 0 and not self.ended_by_us:
            self.ended_by_us = True
            warn("a CUDA context is dead and the command is still running, so it is being ended")
            if not self._relay.told_to_end:  # or it has had its signal, and may be saving
                self._relay.send(signal.SIGTERM)
        elif overdue > _TIME_TO_STOP:
            self._relay.send(signal.SIGKILL)

    def cause(self) -> str | None:
        """The kind of CUDA failure that it ended with, if any."""
        if self.status == 0 and not self.ended_by_us:
            return None
        if self._verdicts.dead_since:
            return "sticky"
        seen = self._verdicts.last_seen
        recent = [kind for kind, at in seen.items() if at > time.monotonic() - _RECENT]
        return max(recent, key=seen.__getitem__, default=None)


def _end_descendants(relay: Relay) -> None:
    if left := processes.end_descendants(spared=relay.witness_pids):
        warn(f"processes of the failed run could not be ended: {', '.join(map(str, sorted(left)))}")


def _apply(settings: dict[str, str]) -> None:
    for name, value in settings.items():
        if os.environ.get(name) != value:
            os.environ[name] = value
            warn(f"the next start gets the verdict's fix: {name}={shlex.quote(value)}")


def _exit_like(status: int) -> int:
    """Dies by the signal that ended the command, so that the caller sees the same."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL's cannot be set
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
    os.kill(os.getpid(), -status)
    return 128 - status  # pid 1 cannot die by its own signal


def _run_and_restart(relay: Relay, execute: Callable[[], int], policy: Policy) -> int:
    restarts = 0
    while True:
        run = _Run(relay, execute, policy.exit_on_dead)
        cause = run.cause()
        if policy.on_end:
            policy.on_end(relay.pid, run.status, cause)
        if cause not in policy.restart_on or relay.told_to_end or restarts == policy.restarts:
            break
        pause = min(2.0 ** min(restarts, 16), _LONGEST_BACK_OFF)
        restarts += 1
        why = "a dead CUDA context" if cause == "sticky" else "no GPU memory left"
        warn(
            f"the command failed with {why}; restart {restarts} of {policy.restarts} in {pause:g} s"
        )
        if cause == "out_of_memory":
            _apply(run.settings)
        _end_descendants(relay)
        if ended_by := relay.pause(pause):
            return -ended_by
        if policy.blocking_on_restart:
            os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
    if run.ended_by_us:
        _end_descendants(relay)
    if cause == "sticky" and (policy.dead_status or run.ended_by_us):
        return policy.dead_status or DEAD_STATUS
    return run.status


def supervise(command: list[str], execute: Callable[[], int], policy: Policy) -> int:
    """`execute` replaces the process that calls it, or returns an exit status."""
    has_other_children = processes.has_other_children()
    with contextlib.closing(Relay(None if has_other_children else command)) as relay:
        if has_other_children:
            # Their orphans would look like the command's, so a new process does the supervising.
            relay.start(lambda: supervise(command, execute, policy))
            while (status := relay.poll(_POLL)) is None:
                pass
        else:
            processes.adopt_orphans()
            status = _run_and_restart(relay, execute, policy)
    return _exit_like(status)
