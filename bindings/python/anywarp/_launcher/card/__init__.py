"""One CUDA card that seems to be there. Its tensors are really on the CPU, and PyTorch's own code is told so."""

from __future__ import annotations

from . import answers, mode, parallel, runtime, tensors


def simulate(*, is_shown: bool) -> None:
    """Unless it `is_shown`, the card serves only code that asks for it without looking, or that refuses to go on."""
    answers.install(is_shown=is_shown)
    tensors.install()
    runtime.install()
    parallel.install()
    mode.install()
