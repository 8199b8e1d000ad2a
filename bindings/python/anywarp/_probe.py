"""What torch says of CUDA, and whether its kernels run. As a program, it prints that as JSON."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable
from typing import Any


def _failure(attempt: Callable[[], object]) -> str | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            attempt()
    except Exception as error:  # noqa: BLE001 (A broken set-up raises nearly anything.)
        return (str(error).strip() or type(error).__name__).splitlines()[0]
    return None


def cuda_failure() -> str | None:
    """Why torch cannot compute on CUDA. `is_available` is true even where it has no kernels for the card."""
    import torch

    return _failure(lambda: torch.ones(1, device="cuda").add(1).item())


def facts() -> dict[str, Any]:
    import torch

    found: dict[str, Any] = {
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "cudnn": None,
        "architectures": [],
    }
    # The public `get_arch_list` is empty without a working driver.
    _failure(lambda: found.update(architectures=(torch._C._cuda_getArchFlags() or "").split()))
    found["cuda_error"] = cuda_failure()
    found["cudnn_error"] = _failure(lambda: found.update(cudnn=torch.backends.cudnn.version()))
    if found["cudnn"] and not found["cuda_error"]:
        image = torch.ones(1, 8, 8, 8, device="cuda")
        found["cudnn_error"] = _failure(lambda: torch.nn.functional.conv2d(image, image).item())
    return found


if __name__ == "__main__":
    print(json.dumps(facts()))
