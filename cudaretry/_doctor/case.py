"""The checks' input, a Case, and their output, a Finding."""

from dataclasses import dataclass
from typing import Literal

from cudaretry._doctor.host import Host
from cudaretry._doctor.kernel_log import Xid
from cudaretry._doctor.probe import Gpu, Probe, Step
from cudaretry._doctor.program import Program, drivers_in
from cudaretry._doctor.root import Root
from cudaretry._versions.process import Copy

Severity = Literal["fault", "warning", "note"]

# The driver's statuses.
OUT_OF_MEMORY, STUB, UNAVAILABLE, NO_DEVICE, INVALID_DEVICE = 2, 34, 46, 100, 101
OPERATING_SYSTEM, NOT_READY, MISMATCH, COMPAT_UNSUPPORTED, UNKNOWN = 304, 802, 803, 804, 999
MPS_UNREACHABLE, MPS_NOT_READY = 805, 807


@dataclass(frozen=True)
class Finding:
    """`explains` lists the statuses that this cause gives. `replaces` lists findings to hide."""

    id: str
    cause: str
    evidence: list[str]
    fix: str
    certain: bool = False
    severity: Severity = "fault"
    explains: tuple[int, ...] = ()
    replaces: tuple[str, ...] = ()


@dataclass(frozen=True)
class Case:
    root: Root
    host: Host
    probe: Probe
    xids: list[Xid] | None
    own: Program
    program: Program | None  # the one named by --pid

    @property
    def started(self) -> bool:
        return self.probe.passed("context")

    @property
    def obstacle(self) -> Step | None:
        """The step at which CUDA failed to start, if it did."""
        failures = self.probe.failures("driver", "cuInit", "context")
        return failures[0] if failures and not self.started else None

    @property
    def status(self) -> int | None:
        return self.obstacle.status if self.obstacle else None

    @property
    def driver(self) -> Copy | None:
        return next(iter(drivers_in(self.probe.mapped)), None)

    @property
    def device_severity(self) -> Severity:
        """Trouble with one GPU is no fault while another one works."""
        return "warning" if self.started else "fault"

    def symptom(self, *statuses: int) -> list[str]:
        """Returns the failed step as evidence, if its status is one of these."""
        return [str(self.obstacle)] if self.status in statuses else []

    def gpu_of(self, context: Step) -> Gpu | None:
        uuid = self.probe.uuids.get(context.subject)
        return next((gpu for gpu in self.probe.gpus if uuid and gpu.uuid == uuid), None)
