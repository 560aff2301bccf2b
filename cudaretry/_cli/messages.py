"""Writes the messages of `cudaretry run` to standard error."""

import contextlib
import os

from cudaretry import _native


def print_error(text: str) -> None:
    """Standard error may be full, which must not stop the command."""
    with contextlib.suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="backslashreplace"))


def warn(text: str) -> None:
    if not _native.setting("quiet"):
        print_error(f"cudaretry: {text}")
