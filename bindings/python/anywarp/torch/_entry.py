"""What `torch.compile(model, backend="anywarp")` imports, before it reads any code."""

from ._backend import backend, follow_eager_mode

__all__ = ["backend"]

follow_eager_mode()
