"""Gives PyTorch's calls that allocate with the GIL held a second try, which releases it.

The guard cannot run Python inside such a call, so the first try gets no cache that needs Python,
such as CuPy's. The second uses an ordinary tensor operation that does the same.
"""

import functools
import sys
from typing import Any

from cudaretry._core import adapters


def _wrap_resize(torch: Any) -> None:
    first_try = torch.UntypedStorage.resize_

    @functools.wraps(first_try)
    def resize_(storage: Any, size: int, /) -> Any:
        try:
            return first_try(storage, size)
        except torch.cuda.OutOfMemoryError:
            if size <= storage.nbytes():  # a tensor never shrinks its storage
                raise
        torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).resize_(size)
        return storage

    torch.UntypedStorage.resize_ = resize_


def _wrap_compiled_allocation(torch: Any) -> None:
    """The code that torch.compile generates gets its buffers from this private function."""
    module = sys.modules.get("torch._C._dynamo.guards")
    if not (first_try := getattr(module, "_empty_strided_cuda", None)):
        return

    @functools.wraps(first_try)
    def empty_strided(*arguments: Any) -> Any:
        try:
            return first_try(*arguments)
        except torch.cuda.OutOfMemoryError:
            sizes, strides, dtype = arguments
        return torch.empty_strided(sizes, strides, dtype=dtype, device="cuda")

    vars(module)["_empty_strided_cuda"] = empty_strided


@functools.cache  # so that it runs once
def _wrap() -> None:
    _wrap_resize(sys.modules["torch"])
    _wrap_compiled_allocation(sys.modules["torch"])


def wrap_if_needed(importing: str) -> bool:
    """Returns True once it has done so. A program that uses only PyTorch is left as it is."""
    if not (adapters.is_imported("torch.storage") and adapters.is_imported("torch.cuda")):
        return False
    for name, (framework, _) in adapters.REGISTERED.copy().items():
        if framework.reclaim and name != "torch" and (name == importing or name in sys.modules):
            _wrap()
            return True
    return False
