"""The workloads of the paging table, their targets, and how `--rows` picks among them."""

import argparse
import os
from dataclasses import dataclass, field

from tests.gpu.guard.jobs import ENVIRONMENT
from tests.gpu.spill import driving

ROOM = "room"  # in place of a percentage: with room to spare, against unguarded
LLAMA = "transformers.models.llama.modeling_llama"
FLUX = "diffusers.models.transformers.transformer_flux"


def _targets(*limits):
    return dict(zip((90, 70, 50), limits or [None] * 3, strict=True))


@dataclass(frozen=True)
class Workload:
    model: str
    library: str | None = None
    targets: dict = field(default_factory=_targets)  # by the percentage that stays on the GPU
    module: str = "torch_workload"
    allocator: str = "default"
    cycle: int = 1  # the steps after which its shapes repeat
    steps: int = 7
    is_decoding: bool = False  # Its percentage is of the weights, and its peer a copy of the rest.

    def job(self, guard):
        """The tests' jobs get fixed settings. Here the user's own come first."""
        names = [*ENVIRONMENT, "TORCHINDUCTOR_CACHE_DIR"]
        own = {name: os.environ[name] for name in names if name in os.environ}
        if self.allocator != "default":
            own.pop("PYTORCH_CUDA_ALLOC_CONF", None)
        arguments = filter(None, (self.module, self.model, self.library))
        return driving.job(
            "timed_steps.py", *arguments, guard=guard, allocator=self.allocator, **own
        )


TRAINING = _targets(3, 5.5, 7.5)
USUAL = {
    "transformer": Workload("transformer", targets=TRAINING),
    "resnet": Workload("resnet", "torchvision", TRAINING),
    "llama": Workload("llama", LLAMA, TRAINING),
    "ragged": Workload("ragged", LLAMA, _targets(6, 9, 12), cycle=11, steps=17),
    "flux": Workload("flux", FLUX, _targets(2.1, 2.9, 4)),
    "flux_cast": Workload("flux_cast", FLUX, _targets(2.5, 3.5, 4.5)),
    "decode": Workload("decode", LLAMA, {75: 1.25}, steps=16, is_decoding=True),
}
WORKLOADS = USUAL | {
    "moe": Workload("moe", "transformers.models.mixtral.modeling_mixtral"),
    "prefill": Workload("prefill", LLAMA, cycle=11, steps=17),
    "convnext": Workload("convnext", "torchvision"),
    "unet": Workload("unet", "diffusers.models.unets.unet_2d_condition"),
    "recommender": Workload("recommender"),
    "cupy": Workload("cupy", module="cupy_workload"),
    "expandable": Workload("transformer", targets=TRAINING, allocator="expandable"),
    "compiled": Workload("compiled", "torch._inductor.compile_fx", TRAINING),
    "epochs": Workload("epochs"),
    "streams": Workload("streams"),
    "graph": Workload("graph"),
}


def _choice(word):
    name, _, given = word.partition(":")
    if name not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"{name} is not one of {', '.join(WORKLOADS)}")
    shares = given.split(",") if given else map(str, WORKLOADS[name].targets)
    known = {ROOM: ROOM} | {str(percent): percent for percent in range(1, 100)}
    try:
        return name, [known[share] for share in shares]
    except KeyError as error:
        raise argparse.ArgumentTypeError(f"{error} is neither {ROOM} nor 1 to 99") from None


def _count(word):
    if not word.isdecimal() or not int(word):
        raise argparse.ArgumentTypeError(f"{word} is not a count")
    return int(word)


def add_options(parser):
    group = parser.add_argument_group("paging")
    group.add_argument(
        "--rows",
        nargs="+",
        type=_choice,
        default=[(name, [ROOM, *workload.targets]) for name, workload in USUAL.items()],
        metavar="NAME[:SHARE,...]",
        help=f"such as llama:{ROOM},90,50. The names are {', '.join(WORKLOADS)}",
    )
    group.add_argument("--steps", type=_count, help="in a row; 7 for most workloads")
    group.add_argument("--limit", type=_count, default=40, help="seconds for a row (40)")
