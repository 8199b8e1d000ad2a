"""The shapes of an operator's results, from sizes that may be the compiler's symbols.

Making a symbol into a number would tie the compiled graph to that size, so a model would be compiled again for each.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._call import native
from .._schema import Operation

Shape = Sequence[Any]


def example(side: Any) -> int:
    """A symbol's value in the call that is being traced."""
    hint = getattr(getattr(side, "node", None), "hint", None)
    return int(side if hint is None else hint)


def _symbolic(op: Operation, shapes: Sequence[Shape], usual: Sequence[int]) -> list[Any] | None:
    first, given = shapes[0], op.given()
    if op.name in ("resample2d", "grid_sample"):
        return [*first[:2], *(shapes[1][2:] if op.name == "resample2d" else shapes[1][1:3])]
    if op.name == "deform_conv":
        return [first[0], shapes[2 + given["mask"]][0], *shapes[1][2:]]
    if op.name == "roi_align":
        return [shapes[1][0], first[1], *usual[2:]]
    if op.name == "ms_deform_attn":
        return [first[0], shapes[2][1], first[2] * first[3]]
    if op.name == "softsplat":
        return list(first)
    if op.name in ("dcnv3", "dcnv4"):
        return [*shapes[1][:3], first[3]]
    if op.name in ("deform_roi_pool", "deform_psroi_pool"):
        return [shapes[1][0], *usual[1:]]
    if op.name in ("sepconv", "stereo_lookup"):
        return [first[0], usual[1], *shapes[1][2:]]
    if op.name == "upfirdn2d":
        up, down = (given.get(name, [1, 1]) for name in ("up", "down"))
        pads = map(sum, zip(*(given.get(name, [0, 0]) for name in ("pad_before", "pad_after"))))
        return [*first[:2], *((s * u + p - k) // d + 1 for s, u, p, k, d in zip(first[2:], up, pads, shapes[1], down))]
    is_dense = given.get("stride1", 1) == 1 and given.get("stride", [1, 1]) == [1, 1]
    if op.name in ("channelnorm", "correlation", "spatial_correlation", "corr_lookup") and is_dense:
        return [
            first[0],
            *usual[1:-2],
            *(side + (out - example(side)) for side, out in zip(first[2:], usual[-2:])),
        ]
    return None


def sized(op: Operation, shapes: Sequence[Shape]) -> list[list[Any]]:
    examples = [[example(side) for side in shape] for shape in shapes]
    results = native(op).output_shapes(examples)
    if all(type(side) is int for shape in shapes for side in shape):
        return results
    symbolic = _symbolic(op, shapes, results[0])
    if symbolic is not None and [[*map(example, symbolic)]] == results:
        return [symbolic]
    return native(op).output_shapes([[int(side) for side in shape] for shape in shapes])
