"""CUDA's libraries: too new for the driver or the GPU, or not the ones that are needed."""

from collections.abc import Iterator
from dataclasses import replace

from cudaretry._doctor.case import Case, Finding, Severity
from cudaretry._doctor.checks.driver import is_under
from cudaretry._doctor.host import VERSION_FILE
from cudaretry._doctor.probe import Gpu
from cudaretry._doctor.program import Program
from cudaretry._versions.compare import mismatches
from cudaretry._versions.process import Copy, copies_in

_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
_OLDEST_CAPABILITY = {11: [3, 5], 12: [5, 0], 13: [7, 5]}
_NUMBERED_LIKE_CUDA = ("cudart", "cublas", "cublasLt", "nvJitLink", "nvrtc")
# For each kind of mismatch, the finding's id and its cause.
_MISMATCHES = {
    "architecture": ("missing_architecture", "A framework has no code for the GPU"),
    "overwritten": ("mixed_libraries", "A wheel's library was overwritten or removed"),
    "shadowed": ("mixed_libraries", "Another copy of a library shadows a wheel's"),
    "mixed": ("mixed_libraries", "The parts of a library are of two releases"),
    "out_of_range": ("wrong_version", "A library is not the version that a framework requires"),
}


def _subjects(case: Case) -> list[Program]:
    return [case.own, case.program] if case.program else [case.own]


def _releases(subject: Program) -> dict[int, Copy]:
    """A library of each major CUDA release in use."""
    copies = copies_in(subject.mapped)
    return {int(c.major): c for c in copies if c.major and c.name in _NUMBERED_LIKE_CUDA}


def _visible_gpus(case: Case) -> list[Gpu]:
    visible = case.probe.uuids.values()
    return [gpu for gpu in case.probe.gpus if gpu.uuid in visible or not visible]


def _severity(case: Case, subject: Program) -> Severity:
    """These findings count as faults only if a library has failed."""
    failed = case.started and case.probe.failures("load", "handle")
    explained = all(step.kind == "out_of_memory" for step in failed or ())
    return "fault" if subject is case.own and not explained else "warning"


def _old_driver(case: Case) -> Iterator[Finding]:
    module, supported = case.host.module_version, case.probe.cuda_version
    for subject in _subjects(case):
        release = max(_releases(subject), default=0)
        needed = _OLDEST_DRIVER.get(release)
        compat = any(is_under(copy, "compat") for copy in copies_in(subject.mapped))
        if compat and not (subject is case.own and supported):  # nothing tells what it supports
            continue
        if supported and supported // 1000 < release:
            fact = f"the driver supports up to CUDA {supported // 1000}.{supported % 1000 // 10}"
        elif not supported and module and needed and int(module.partition(".")[0]) < needed:
            fact = f"{VERSION_FILE} says {module}"
        else:
            continue
        target = f"to {needed} or later" if needed else f"to one for CUDA {release}"
        yield Finding(
            "driver_too_old",
            f"The driver is too old for the CUDA {release} libraries of {subject}",
            [fact, f"{_releases(subject)[release].path} is loaded"],
            f"Upgrade the driver {target}, or install a build for an older CUDA.",
            certain=True,
            severity="fault" if subject is case.own else "warning",
        )


def _old_gpu(case: Case) -> Iterator[Finding]:
    for subject in _subjects(case):
        release = max(_releases(subject), default=0)
        oldest = _OLDEST_CAPABILITY.get(release, [0, 0])
        for gpu in _visible_gpus(case):
            if gpu.capability and gpu.capability < oldest:
                has, needs = (f"{major}.{minor}" for major, minor in (gpu.capability, oldest))
                yield Finding(
                    "gpu_too_old",
                    f"GPU {gpu.index} is too old for the libraries of {subject}",
                    [f"its compute capability is {has}, and CUDA {release} needs {needs}"],
                    f"Install or make a build for compute capability {has}, with an older CUDA.",
                    severity=_severity(case, subject),
                )


def _mismatched(case: Case) -> Iterator[Finding]:
    capabilities = [(c[0], c[1]) for gpu in _visible_gpus(case) if (c := gpu.capability)]
    for subject in _subjects(case):
        severity = _severity(case, subject)
        on_these_gpus = replace(subject, capabilities=capabilities)
        for each in mismatches(on_these_gpus, predict=subject is case.own):
            name, cause = _MISMATCHES[each.kind]
            yield Finding(name, f"{cause} in {subject}", [each.text], each.fix, severity=severity)


CHECKS = (_old_driver, _old_gpu, _mismatched)
