"""How many floating-point operations a call takes. It counts alike wherever the call runs."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from typing import Any

HEAVY = re.compile(r"anywarp::|::(add|badd)?b?mm$|convolution|scaled_dot_product|deform_conv2d|grid_sampler|roi_align")
_MOVES = "view reshape clone copy cat stack empty zero ones full fill detach alias lift pad expand repeat getitem"


def _count(value: Any) -> int:
    if hasattr(value, "shape"):
        return int(math.prod(value.shape))
    return sum(map(_count, value)) if isinstance(value, (list, tuple)) else 0


def _own(name: str, parameters: str, inputs: Sequence[Any], outputs: int) -> int:
    if name == "deform_conv":
        return 2 * outputs * int(math.prod(inputs[2 + bool(json.loads(parameters).get("mask"))].shape[1:]))
    if name == "ms_deform_attn":
        return 8 * outputs * int(math.prod(inputs[3].shape[3:]))
    if name == "sepconv":
        return 2 * outputs * int(inputs[1].shape[1] * inputs[2].shape[1])
    if name == "upfirdn2d":
        return 2 * outputs * _count(inputs[1])
    return outputs * (2 * int(inputs[0].shape[1]) if "corr" in name else 8)


def heavy(name: str, given: Sequence[Any], result: Any) -> int:
    """Those of a product, a convolution or a sampler, and 0 for anything else. Tensors need only have a shape."""
    space, _, name = name.rpartition("::")
    if space == "anywarp":
        if name == "backward":
            return 2 * _own(given[0], given[1], given[2], _count(given[2][-1]))
        return _own(name, given[1], given[0], _count(result))
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        return 2 * _count(result) * int(given["add" in name].shape[-1])
    if name in ("convolution", "_convolution"):
        return 2 * _count(given[0] if given[6] else result) * int(math.prod(given[1].shape[1:]))
    if name == "convolution_backward":
        return 2 * _count(given[1] if given[7] else given[0]) * int(math.prod(given[2].shape[1:]) * sum(given[10][:2]))
    if "scaled_dot_product" in name:
        query, key = given["backward" in name :][:2]
        return (10 if "backward" in name else 4) * _count(query) * int(key.shape[-2])
    if name == "deform_conv2d":
        return 2 * _count(result) * int(math.prod(given[1].shape[1:]))
    if name == "_deform_conv2d_backward":
        return 4 * _count(given[0]) * int(math.prod(given[2].shape[1:]))
    if "grid_sampler" in name or "roi_align" in name:
        return 16 * _count(given[0]) if "backward" in name else 8 * _count(result)
    return 0


def operations(target: Any, given: Sequence[Any], result: Any) -> int:
    """Any other call that computes counts one for each element of its largest tensor."""
    schema = getattr(target, "_schema", None)
    if schema is None or target.is_view or any(word in schema.name for word in _MOVES.split()):
        return 0
    return heavy(schema.name, given, result) or max(map(_count, [result, *given]))
