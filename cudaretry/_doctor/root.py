"""Reads /proc, /sys and /dev below a root folder, which tests replace with their own."""

import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Callable

_MOST_BYTES = 32 << 20


class Root:
    """Takes absolute paths. What is missing or cannot be read is None, or empty."""

    def __init__(self, top: str | os.PathLike[str] = "/", patience: float = 5.0) -> None:
        self.prefix = os.fspath(top).rstrip("/")  # what to put before an absolute path
        self._patience = patience
        self.unanswered: list[str] = []

    def _real(self, path: str) -> str:
        return f"{self.prefix}/{path.lstrip('/')}"

    def _with_file(self, path: str, use: Callable[[int], bytes], flags: int = 0) -> bytes | None:
        """Reads on a thread with a timeout, since a hung driver can block /proc and /sys."""
        result = []

        def work() -> None:
            with contextlib.suppress(OSError, OverflowError):
                descriptor = os.open(self._real(path), os.O_RDONLY | flags)
                try:
                    result.append(use(descriptor))
                finally:
                    os.close(descriptor)

        if path in self.unanswered:
            return None
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join(self._patience)
        if thread.is_alive():
            self.unanswered.append(path)
        return result[0] if result else None

    def head(self, path: str, size: int) -> bytes | None:
        return self._with_file(path, lambda descriptor: os.read(descriptor, size))

    def text(self, path: str, *, never_ends: bool = False) -> str | None:
        """Reads at most a file's last 32 MiB. `never_ends` is for a device like /dev/kmsg."""

        def read(descriptor: int) -> bytes:
            if os.fstat(descriptor).st_size > _MOST_BYTES:
                os.lseek(descriptor, -_MOST_BYTES, os.SEEK_END)
            data = bytearray()
            with contextlib.suppress(BlockingIOError):
                while len(data) < _MOST_BYTES:
                    try:
                        chunk = os.read(descriptor, 1 << 16)
                    except BrokenPipeError:  # the kernel has overwritten that record
                        continue
                    if not chunk:
                        break
                    data += chunk
            return bytes(data)

        content = self._with_file(path, read, os.O_NONBLOCK if never_ends else 0)
        return None if content is None else content.decode(errors="backslashreplace")

    def line(self, path: str) -> str:
        return (self.text(path) or "").strip()

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self._real(folder)))
        except OSError:
            return []

    def find(self, folder: str, prefix: str) -> str | None:
        """The first file at any depth whose name starts with `prefix`."""
        for parent, _, names in os.walk(self._real(folder)):
            for name in names:
                if name.startswith(prefix):
                    return os.path.join(parent, name).removeprefix(self.prefix)
        return None

    def link(self, path: str) -> str:
        try:
            return os.readlink(self._real(path))
        except OSError:
            return ""

    def status(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(self._real(path))
        except OSError:
            return None

    def exists(self, path: str) -> bool:
        return self.status(path) is not None

    def refusal(self, path: str) -> int:
        """The errno that opening a device would give, or 0, without calling into its driver."""
        access = ctypes.CDLL(None, use_errno=True).access
        failed = access(os.fsencode(self._real(path)), os.R_OK | os.W_OK)
        return ctypes.get_errno() if failed else 0

    def seconds_suspended(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()
