"""A process as the comparison sees it: its mapped CUDA libraries, its variables and its files."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from cudaretry._versions import elf

_CUDA_LIBRARY = re.compile(
    r"lib(cuda|cudart|cublas|cublasLt|cudnn\w*|cufft|curand|cusolver|cusparse|cusparseLt|nvJitLink"
    r"|nvrtc|nccl|nvidia-ml)\.so(?:\.([\d.]+))?"
)
_SITE = re.compile(r".*/(?:site|dist)-packages(?=/)|.*(?=/nvidia/\w+/lib/[^/]+$)")


@dataclass(frozen=True)
class Copy:
    """A CUDA library's file. `version` is what the file's name gives."""

    name: str
    version: str | None
    path: str
    deleted: bool

    @property
    def major(self) -> str:
        return (self.version or "").partition(".")[0]

    @property
    def soname(self) -> str:
        return f"lib{self.name}.so.{self.major}"

    @property
    def family(self) -> str:
        """cuBLAS and cuDNN each come as several files, which must be of one release."""
        return re.sub(r"(?<=cublas)Lt$|_.*", "", self.name)

    @property
    def is_of_driver(self) -> bool:
        return self.name in ("cuda", "nvidia-ml")


def paths_in_maps(maps: str) -> list[str]:
    """The files in the text of /proc/PID/maps."""
    lines = maps.split("\n")
    paths = (fields[5] for line in lines if len(fields := line.split(maxsplit=5)) == 6)
    return list(dict.fromkeys(path for path in paths if path.startswith("/")))


def copies_in(mapped: Iterable[str]) -> list[Copy]:
    copies = []
    for entry in mapped:
        path = entry.removesuffix(" (deleted)")
        if match := _CUDA_LIBRARY.fullmatch(os.path.basename(path)):
            copies.append(Copy(match[1], match[2], path, path != entry))
    return copies


def sites_of(paths: Iterable[str]) -> list[str]:
    """The folders of Python packages that these files lie in."""
    return list(dict.fromkeys(match[0] for path in paths if (match := _SITE.match(path))))


@dataclass(frozen=True, kw_only=True)
class Process:
    """Its paths are as it sees them. `root` is where we find the folder that is "/" to it."""

    mapped: Sequence[str]
    variables: Mapping[str, str]
    sites: Sequence[str]  # the folders of its Python packages
    python: str  # the interpreter that its packages belong to, or ""
    imported: frozenset[str] = frozenset()
    capabilities: Sequence[tuple[int, int]] = ()
    root: str = ""

    def entries(self, variable: str) -> list[str]:
        separators = "[: ]" if variable == "LD_PRELOAD" else "[:;]"
        return list(filter(None, re.split(separators, self.variables.get(variable, ""))))

    def resolve(self, path: str) -> str:
        """Follows a file's links, as /proc/PID/maps does."""
        if not self.root:
            return os.path.realpath(path)
        for _ in range(8):  # realpath() would leave the root at an absolute link
            if not os.path.islink(self.root + path):
                break
            path = os.path.join(os.path.dirname(path), os.readlink(self.root + path))
        return os.path.normpath(path)

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.root + folder))
        except (OSError, ValueError):
            return []

    def size(self, path: str) -> int | None:
        try:
            return os.path.getsize(self.root + path)
        except (OSError, ValueError):
            return None

    def read(self, path: str) -> bytes:
        """What cannot be read is empty."""
        try:
            if os.path.isfile(self.root + path):  # opening a pipe would wait for ever
                with open(self.root + path, "rb") as file:
                    return file.read()
        except OSError:
            pass
        return b""

    def same_build(self, one: str, other: str) -> bool:
        """Two releases of cuDNN can agree in size and in their first megabytes."""
        build = elf.build_id(self.root + one)
        return bool(build) and build == elf.build_id(self.root + other)
