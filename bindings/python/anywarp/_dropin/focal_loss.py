"""The focal losses of mmcv and mmdetection 1.x, in PyTorch. Each element's loss is `-alpha (1 - p)^gamma log p`."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from .errors import ArgumentError
from .outputs import store_all


def _wide(input: Tensor, target: Tensor) -> Tensor:
    if input.ndim != 2 or target.shape != input.shape[:1]:
        raise ArgumentError(
            f"focal loss needs an [N, classes] input and an [N] target, but has {list(input.shape)} and {list(target.shape)}"
        )
    return input.detach().to(torch.promote_types(input.dtype, torch.float32))


def _is_class(input: Tensor, target: Tensor) -> Tensor:
    return target[:, None] == torch.arange(input.shape[1], device=input.device)


def _sigmoid(input: Tensor, target: Tensor, gamma: float, alpha: float, *, slope: bool) -> Tensor:
    """The loss or its derivative. A target that is no class is the background."""
    logits, is_class = _wide(input, target), _is_class(input, target)
    logits = torch.where(is_class, logits, -logits)
    wrong, log = torch.sigmoid(-logits), logsigmoid(logits)
    if slope:
        found = wrong**gamma * (gamma * torch.sigmoid(logits) * log - wrong)
        return found * torch.where(is_class, logits.new_tensor(alpha), logits.new_tensor(alpha - 1))
    return wrong**gamma * log * torch.where(is_class, logits.new_tensor(-alpha), logits.new_tensor(alpha - 1))


def _weights(weight: Tensor, target: Tensor) -> Tensor | float:
    """A column with each row's weight. An empty tensor means that there are none."""
    if weight.numel() == 0:
        return 1.0
    if ((target < 0) | (target >= len(weight))).any():
        raise ArgumentError(f"weight has {len(weight)} classes, so each target must be from 0 to {len(weight) - 1}")
    return weight.detach()[target, None]


def _softmax(softmax: Tensor, target: Tensor, weight: Tensor, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
    """Columns with the right class's probability, its logarithm and the row's factor. A negative target is ignored."""
    shares, classes = _wide(softmax, target), target.clamp(min=0)
    if (target >= shares.shape[1]).any():
        raise ArgumentError(f"each target must be below the {shares.shape[1]} classes, but one is {int(target.max())}")
    right = shares.gather(1, classes[:, None])
    factor = (target[:, None] >= 0).to(right) * alpha * _weights(weight, classes)
    return right, right.clamp(min=torch.finfo(right.dtype).tiny).log(), factor


class Mmcv:
    @staticmethod
    def sigmoid_focal_loss_forward(
        input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
    ) -> None:
        store_all([output], [_sigmoid(input, target, gamma, alpha, slope=False) * _weights(weight, target)])

    @staticmethod
    def sigmoid_focal_loss_backward(
        input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
    ) -> None:
        store_all([grad_input], [_sigmoid(input, target, gamma, alpha, slope=True) * _weights(weight, target)])

    @staticmethod
    def softmax_focal_loss_forward(
        input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
    ) -> None:
        """The input has been through the softmax."""
        right, log, factor = _softmax(input, target, weight, alpha)
        store_all([output], [(-factor * (1 - right) ** gamma * log)[:, 0]])

    @staticmethod
    def softmax_focal_loss_backward(
        input: Tensor, target: Tensor, weight: Tensor, buff: Tensor, grad_input: Tensor, gamma: float, alpha: float
    ) -> None:
        """The gradient is by the logits."""
        right, log, factor = _softmax(input, target, weight, alpha)
        wrong = (1 - right).clamp(min=torch.finfo(right.dtype).tiny)
        slope = factor * wrong**gamma * (gamma * right * log / wrong - 1)
        store_all([grad_input], [slope * (_is_class(input, target).to(right) - input.detach())])


def _numbered_from_one(input: Tensor, target: Tensor, classes: int, gamma: float, alpha: float, slope: bool) -> Tensor:
    """Target 0 is the background, and a negative one is ignored."""
    found = _sigmoid(input, target - 1, gamma, alpha, slope=slope)
    if classes != input.shape[1]:
        raise ArgumentError(f"num_classes is {classes}, but the input has {input.shape[1]}")
    return found.masked_fill_(target[:, None] < 0, 0).to(input.dtype)


class Mmdetection:
    @staticmethod
    def forward(input: Tensor, target: Tensor, num_classes: int, gamma: float, alpha: float) -> Tensor:
        return _numbered_from_one(input, target, num_classes, gamma, alpha, False)

    @staticmethod
    def backward(input: Tensor, target: Tensor, d_loss: Tensor, num_classes: int, gamma: float, alpha: float) -> Tensor:
        return _numbered_from_one(input, target, num_classes, gamma, alpha, True) * d_loss
