"""Non-maximum suppression and box overlaps in NumPy, for mmcv, mmdetection 1.x and CenterNet."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch
from torch import Tensor

from .._arrays import floats
from .errors import ArgumentError
from .outputs import store_all
from .overlaps import Boxes, rotated, upright

_Overlap = Callable[[Boxes, Boxes], Boxes]
# Bounds the memory of a table of overlaps.
_PAIRS_AT_ONCE = 1 << 16


def _values(tensor: Tensor) -> Boxes:
    return tensor.detach().cpu().numpy() if tensor.dtype is torch.float64 else floats(tensor)


def _groups(boxes: Boxes, scores: Boxes, is_covered: _Overlap) -> Iterator[Boxes]:
    """The indices of each box that no better one covers, followed by those that it does. Best first."""
    order = numpy.argsort(-scores, kind="stable")
    while len(order):
        covered = is_covered(boxes[order[0]], boxes[order])
        covered[0] = True
        yield order[covered]
        order = order[~covered]


def _check(boxes: Tensor, scores: Tensor, columns: int) -> None:
    if scores.numel() and (boxes.ndim != 2 or boxes.shape[1] < columns) or list(scores.shape) != [len(boxes)]:
        raise ArgumentError(
            f"nms needs [N, {columns}] boxes and [N] scores, but has {list(boxes.shape)} and {list(scores.shape)}"
        )


def _suppress(boxes: Tensor, scores: Tensor, is_covered: _Overlap, columns: int = 4) -> Tensor:
    _check(boxes, scores, columns)
    kept = [int(group[0]) for group in _groups(_values(boxes), _values(scores), is_covered)]
    return torch.tensor(kept, dtype=torch.long, device=boxes.device)


def _soften(
    boxes: Boxes,
    scores: Boxes,
    extra: int,
    is_close: Callable[[Boxes], Boxes],
    method: int,
    sigma: float,
    least: float,
) -> tuple[list[int], Boxes]:
    """Soft-NMS: the indices that are kept, and all the lowered scores. Method 1 lowers linearly, and 2 by a Gaussian."""
    if method == 2 and sigma <= 0:
        raise ArgumentError(f"sigma must be positive, but is {sigma}")
    rest, scores, kept = numpy.arange(len(scores)), scores.copy(), []
    while len(rest):
        best = scores[rest].argmax()
        kept.append(int(rest[best]))
        rest = numpy.delete(rest, best)
        overlaps = upright(boxes[kept[-1]], boxes[rest], extra)
        lowered = numpy.where(is_close(overlaps), 1 - overlaps if method == 1 else 0, 1)
        scores[rest] *= numpy.exp(-(overlaps**2) / sigma) if method == 2 else lowered
        rest = rest[scores[rest] >= least]
    return kept, scores


def _detections(dets: Tensor) -> Tensor:
    """Rows of a box and its score. Further columns are left out."""
    if dets.numel() == 0:
        return dets.reshape(0, 5)
    if dets.ndim != 2 or dets.shape[1] < 5:
        raise ArgumentError(f"nms needs rows of x1, y1, x2, y2 and a score, but has shape {list(dets.shape)}")
    return dets[:, :5]


class MmdetectionCuda:
    @staticmethod
    def nms(dets: Tensor, threshold: float) -> Tensor:
        return _suppress(dets, _detections(dets)[:, 4], lambda a, b: upright(a, b, 1) > threshold).sort().values


class MmdetectionCpu:
    @staticmethod
    def nms(dets: Tensor, threshold: float) -> Tensor:
        scores = _detections(dets)[:, 4]
        return _suppress(dets, scores, lambda a, b: upright(a, b, 1) >= threshold).sort().values

    @staticmethod
    def soft_nms(dets: Tensor, threshold: float, method: int, sigma: float, min_score: float) -> Tensor:
        """Rows of a box, its lowered score and its index."""
        rows = _values(_detections(dets))
        kept, scores = _soften(rows, rows[:, 4], 1, lambda overlap: overlap > threshold, method, sigma, min_score)
        return dets.new_tensor(numpy.column_stack([rows[kept, :4], scores[kept], kept]))


class CenterNet:
    """These take arrays."""

    @staticmethod
    def nms(dets: Boxes, thresh: float) -> list[int]:
        return [int(group[0]) for group in _groups(dets, dets[:, 4], lambda a, b: upright(a, b, 1) >= thresh)]

    @staticmethod
    def soft_nms(
        boxes: Boxes, sigma: float = 0.5, Nt: float = 0.3, threshold: float = 0.001, method: int = 0
    ) -> list[int]:
        """Lowers the scores in place, and moves the rows that are kept to the front."""
        kept, boxes[:, 4] = _soften(boxes, boxes[:, 4], 1, lambda overlap: overlap > Nt, method, sigma, threshold)
        boxes[:] = boxes[kept + sorted(set(range(len(boxes))).difference(kept))]
        return list(range(len(kept)))

    soft_nms_39 = soft_nms


def _table(first: Tensor, second: Tensor, out: Tensor, columns: int, aligned: bool, overlap: _Overlap) -> None:
    """The overlap of all pairs, or with `aligned` of those in the same row."""
    if any(each.ndim != 2 or each.shape[1] < columns for each in (first, second)) or (
        aligned and len(first) != len(second)
    ):
        raise ArgumentError(
            f"boxes need {columns} columns, and if aligned as many rows, but have shapes "
            f"{list(first.shape)} and {list(second.shape)}"
        )
    ones, others = _values(first), _values(second)
    if aligned:
        found = overlap(ones, others)
    else:
        pieces = numpy.array_split(ones, min(len(ones), len(ones) * len(others) // _PAIRS_AT_ONCE) + 1)
        found = numpy.concatenate([overlap(piece[:, None], others[None]) for piece in pieces])
    if found.size:
        store_all([out], [torch.from_numpy(found)])


def _is_of_first(name: str, mode: int) -> bool:
    if mode not in (0, 1):
        raise ArgumentError(f"{name} must be 0 to divide by the union or 1 by the first box, but is {mode}")
    return bool(mode)


class Mmcv:
    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        return _suppress(boxes, scores, lambda a, b: upright(a, b, offset) > iou_threshold)

    @staticmethod
    def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
        rows = _values(_detections(dets))
        groups = _groups(rows, rows[:, 4], lambda a, b: upright(a, b, 0) >= iou_threshold)
        return [group.tolist() for group in groups]

    @staticmethod
    def softnms(
        boxes: Tensor,
        scores: Tensor,
        dets: Tensor,
        iou_threshold: float,
        sigma: float,
        min_score: float,
        method: int,
        offset: int,
    ) -> Tensor:
        """The first rows of `dets` get the boxes that are kept, with their lowered scores."""
        _check(boxes, scores, 4)
        corners = _values(boxes)
        kept, lowered = _soften(
            corners, _values(scores), offset, lambda overlap: overlap >= iou_threshold, method, sigma, min_score
        )
        if kept:
            store_all([dets[: len(kept)]], [torch.from_numpy(numpy.column_stack([corners[kept, :4], lowered[kept]]))])
        return torch.tensor(kept, dtype=torch.long, device=boxes.device)

    @staticmethod
    def nms_rotated(
        dets: Tensor, scores: Tensor, order: Tensor, dets_sorted: Tensor, *rest: Any, **named: Any
    ) -> Tensor:
        """The rest is `labels` in later versions, `iou_threshold` and `multi_label`. As in mmcv, labels change nothing."""
        threshold = named["iou_threshold"] if "iou_threshold" in named else rest[isinstance(rest[0], Tensor)]
        return _suppress(dets, scores, lambda a, b: rotated(a, b) > threshold, 5)

    @staticmethod
    def bbox_overlaps(bboxes1: Tensor, bboxes2: Tensor, ious: Tensor, mode: int, aligned: bool, offset: int) -> None:
        overlap = functools.partial(upright, extra=offset, of_first=_is_of_first("mode", mode), least=offset)
        _table(bboxes1, bboxes2, ious, 4, aligned, overlap)

    @staticmethod
    def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
        overlap = functools.partial(rotated, of_first=_is_of_first("mode_flag", mode_flag))
        _table(boxes1, boxes2, ious, 5, aligned, overlap)
