"""Runs the command as a child, and sees that each signal reaches it once.

The command stays in the supervisor's process group, so that it can read the terminal and be part
of a pipeline. It therefore gets many signals directly, and only the others are forwarded.
"""

import contextlib
import ctypes
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from cudaretry._cli.supervisor import processes
from cudaretry._cli.supervisor.witness import SIGNALS, Witness, take_signals

_ENDINGS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_SUSPENSIONS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
# systemd and Slurm signal a job's processes one by one, so a witness can get its copy later.
_FORWARD_DELAY = 0.1
# `timeout` signals its child and then the group. Without us, the two would merge while pending.
_MERGE = 0.02
_SI_QUEUE = -1
_PGRP, _TPGID = 5, 8


class _Held(NamedTuple):
    number: int
    info: signal.struct_siginfo
    at: float


def _asks_to_end(number: int) -> bool:
    return number in _ENDINGS and signal.getsignal(number) != signal.SIG_IGN  # as under nohup


def _suspend(number: int) -> None:
    """Returns once this process has been continued."""
    if signal.SIGCONT not in signal.sigpending():
        os.kill(os.getpid(), number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        signal.pthread_sigmask(signal.SIG_BLOCK, {number})


class Relay:
    """Runs one command at a time. From its creation on, this process blocks every signal."""

    def __init__(self, command: list[str] | None) -> None:
        """`command` is what the child will run, or None if it stays a copy of this process."""
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        # While it is ignored, there is no status to wait for.
        self._on_sigchld = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        processes.set_name(b"cudaretry")  # so that `pkill python` means the command alone
        # The second witness is used when the command has left our process group.
        self._witnesses = [Witness(command, in_own_group=own) for own in (False, True)]
        self.witness_pids = {witness.pid for witness in self._witnesses}
        # Python's sigtimedwait returns garbage if the process is stopped past its timeout.
        self._signal_pending = select.poll()
        every_signal = ctypes.create_string_buffer(128)
        processes.libc.sigfillset(every_signal)
        self._signal_pending.register(processes.libc.signalfd(-1, every_signal, os.O_CLOEXEC))
        self.told_to_end = False

    def close(self) -> None:
        for witness in self._witnesses:
            witness.end()

    def start(self, execute: Callable[[], int]) -> None:
        """`execute` replaces the child, or returns its exit status."""
        wait_end, start_end = os.pipe()

        def child() -> int:
            os.close(start_end)
            os.read(wait_end, 1)
            signal.signal(signal.SIGCHLD, self._on_sigchld)
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
            return execute()

        self.pid = processes.fork(child)
        for witness in self._witnesses:
            witness.received()  # these may have come before the command existed
        os.close(wait_end)
        os.close(start_end)
        self._held: deque[_Held] = deque()
        self._witnessed: list[tuple[int, float]] = []
        self._delivered: dict[int, _Held] = {}
        self._stopped_by: int | None = None
        self._suspension: int | None = None

    def poll(self, timeout: float) -> int | None:
        """Relays signals for up to `timeout`. Returns the command's exit code once it has ended."""
        if self._held:
            timeout = max(0, min(timeout, self._held[0].at + _FORWARD_DELAY - time.monotonic()))
        self._signal_pending.poll(timeout * 1000)
        self._receive()
        for pid, status in processes.reap():
            if pid != self.pid:
                continue
            if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                return os.waitstatus_to_exitcode(status)
            self._stopped_by = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else None
        if not self._held:
            self._stop_with_command()
        return None

    def pause(self, seconds: float) -> int | None:
        """Waits between two commands. Returns the signal that asked for the end, if one did."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._signal_pending.poll(left * 1000)
            for info in take_signals():
                if _asks_to_end(info.si_signo):
                    return info.si_signo
                if info.si_signo in _SUSPENSIONS:
                    _suspend(info.si_signo)
        return None

    def _receive(self) -> None:
        arrived = [info for info in take_signals() if self._is_for_command(info)]
        asked_at = time.monotonic()
        inside, outside = (witness.received() for witness in self._witnesses)
        now = time.monotonic()
        witnessed = inside if os.getpgid(self.pid) == os.getpgrp() else outside
        self._witnessed += [(number, now) for number in witnessed]
        for info in arrived:
            self._hold(_Held(info.si_signo, info, now))
        while self._held and self._held[0].at + _FORWARD_DELAY <= asked_at:
            self._deliver(self._held.popleft())
        oldest = (self._held[0].at if self._held else now) - _FORWARD_DELAY
        self._witnessed = [each for each in self._witnessed if each[1] >= oldest]

    def _is_for_command(self, info: signal.struct_siginfo) -> bool:
        about_our_child = info.si_signo == signal.SIGCHLD and info.si_code > 0
        return not about_our_child and info.si_pid != os.getpid()  # as a failed write's SIGPIPE

    def _hold(self, held: _Held) -> None:
        # A launcher that clears up with `kill 0` is not asking us to give up.
        self.told_to_end |= _asks_to_end(held.number) and held.info.si_pid != self.pid
        if held.number in _SUSPENSIONS:
            self._suspension = held.number
        elif held.number == signal.SIGCONT:  # it cancels pending stops, in a witness too
            self._suspension = None
            self._held = deque(each for each in self._held if each.number not in _SUSPENSIONS)
        self._held.append(held)

    def _came_directly(self, held: _Held) -> bool:
        for index, (number, _) in enumerate(self._witnessed):
            if number == held.number:
                del self._witnessed[index]
                self._delivered[number] = held
                return True
        previous = self._delivered.get(held.number)
        return (
            previous is not None
            and held.number < signal.SIGRTMIN  # real-time signals queue, and never merge
            and held.info.si_pid == previous.info.si_pid
            and held.at - previous.at < _MERGE
        )

    def _deliver(self, held: _Held) -> None:
        if self._came_directly(held) or held.info.si_pid == self.pid:
            return
        if held.number == signal.SIGCONT:
            self._stopped_by = None
        if held.info.si_code == _SI_QUEUE:
            # si_status shares its place with the value's integer.
            processes.libc.sigqueue(self.pid, held.number, ctypes.c_void_p(held.info.si_status))
        else:
            self.send(held.number)

    def send(self, number: int) -> None:
        with contextlib.suppress(PermissionError):  # it has become another user
            os.kill(self.pid, number)

    def _stop_with_command(self) -> None:
        """Stops this process too after Ctrl-Z, or the shell would not take the terminal back.

        It does not follow a stop sent to the command's pid alone, as nobody would continue us.
        """
        if self._stopped_by is None:
            return
        number = self._suspension
        in_foreground = processes.own_stat(_PGRP) == processes.own_stat(_TPGID)
        if number is None and self._stopped_by in _SUSPENSIONS and in_foreground:
            number = self._stopped_by  # it has suspended itself, as an editor does
        if number is not None:
            self._suspension = None
            _suspend(number)
