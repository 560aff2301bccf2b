"""Reads the machine's state from files, before starting the driver can load any module."""

import contextlib
import grp
import re
from dataclasses import dataclass

from cudaretry._doctor.root import Root

VERSION_FILE = "/proc/driver/nvidia/version"
CONTROL_NODE, UVM_NODE = "/dev/nvidiactl", "/dev/nvidia-uvm"
DEVICE_RULES = "/sys/fs/cgroup/devices/devices.list"
_MODULE_VERSION = re.compile(r"^NVRM.*?\s(\d+\.\d+(?:\.\d+)?)\s", re.M)
_PCI = "/sys/bus/pci/devices"
_EFI_VARIABLES = "/sys/firmware/efi/efivars"
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io")


@dataclass(frozen=True)
class Card:
    address: str
    driver: str
    answers: bool


@dataclass(frozen=True)
class Node:
    refusal: int
    mode: int
    group: str


def _cards(root: Root) -> tuple[Card, ...] | None:
    addresses = root.names(_PCI)
    cards = []
    for address in addresses:
        folder = f"{_PCI}/{address}"
        # Class 3 leaves out the card's audio and USB functions, and NVSwitches.
        if root.line(f"{folder}/vendor") == "0x10de" and root.line(f"{folder}/class")[:4] == "0x03":
            asleep = root.line(f"{folder}/power/runtime_status") == "suspended"  # reading wakes it
            silent = not asleep and root.head(f"{folder}/config", 64) == b"\xff" * 64
            driver = root.link(f"{folder}/driver").rpartition("/")[2]
            cards.append(Card(address, driver, not silent))
    return tuple(cards) if addresses else None


def _nodes(root: Root) -> dict[str, Node]:
    nodes = {}
    for name in root.names("/dev"):
        path = f"/dev/{name}"
        if re.fullmatch(r"nvidia(ctl|-uvm|\d+)|dxg", name) and (status := root.status(path)):
            group = str(status.st_gid)
            with contextlib.suppress(KeyError):
                group = grp.getgrgid(status.st_gid).gr_name
            nodes[path] = Node(root.refusal(path), status.st_mode & 0o777, group)
    return nodes


def _secure_boot(root: Root) -> bool:
    names = [name for name in root.names(_EFI_VARIABLES) if name.startswith("SecureBoot-")]
    return any((root.text(f"{_EFI_VARIABLES}/{name}") or "").endswith("\1") for name in names)


class Host:
    def __init__(self, root: Root) -> None:
        self.kernel = root.line("/proc/sys/kernel/osrelease")
        self.wsl = "microsoft" in root.line("/proc/version").lower()
        self.uses_module = not self.wsl and not root.exists("/etc/nv_tegra_release")
        self.container_mark = next(filter(root.exists, _CONTAINER_MARKS), None)
        version = _MODULE_VERSION.search(root.text(VERSION_FILE) or "")
        self.module_version = version[1] if version else None
        modules = root.line("/proc/modules").splitlines()
        self.modules = frozenset(line.partition(" ")[0] for line in modules) or None
        self.module_loaded = bool(version) or "nvidia" in (self.modules or ())
        modules_folder = f"/lib/modules/{self.kernel}"
        self.module_file = None if version else root.find(modules_folder, "nvidia.ko")
        self.secure_boot = _secure_boot(root)
        self.cards = _cards(root)  # None where the PCI bus cannot be seen
        self.nodes = _nodes(root)
        self.device_rules = root.text(DEVICE_RULES)
        self.bbswitch = root.line("/proc/acpi/bbswitch")
        self.seconds_suspended = root.seconds_suspended()
