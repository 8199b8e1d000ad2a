"""FlowNet2's three custom operators in plain PyTorch, for a batch of one."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def correlation(first: Tensor, second: Tensor, reach: int, step: int, block: int = 16) -> Tensor:
    """For each vertical shift, multiplies blocks of columns by their neighbourhoods and keeps the band."""
    _, channels, height, width = map(int, first.shape)
    block = math.gcd(block, width // step)
    shifts, blocks = 2 * (reach // step) + 1, width // step // block
    rows = (first[0] / channels).view(channels, height, blocks, block, step).permute(1, 4, 2, 3, 0).contiguous()
    padded = functional.pad(second[0], (reach,) * 4).view(
        channels, height + 2 * reach, (width + 2 * reach) // step, step
    )
    lines = padded.unfold(2, block + shifts - 1, block).permute(1, 3, 2, 0, 4).contiguous()
    products = (rows @ lines[v * step : v * step + height] for v in range(shifts))
    if torch.onnx.is_in_onnx_export():
        # ONNX has no strided views. Reading the rows one element longer also turns diagonals into columns.
        skewed = (
            functional.pad(each.flatten(3), (0, block)).view(height, step, blocks, block, -1) for each in products
        )
        output = torch.stack([each[..., :shifts] for each in skewed]).permute(0, 5, 1, 3, 4, 2)
    else:
        output = torch.empty(shifts, shifts, height, blocks, block, step)
        for v, product in enumerate(products):
            band = product.as_strided((height, step, blocks, block, shifts), (*product.stride()[:3], block + shifts, 1))
            output[v] = band.permute(4, 0, 2, 3, 1)
    return output.reshape(1, shifts * shifts, height, width)


def sample(image: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(image, grid, "bilinear", "border", align_corners=True)


def resample(image: Tensor, flow: Tensor) -> Tensor:
    height, width = map(int, flow.shape[2:])
    x = (flow[:, 0] + torch.arange(width, dtype=flow.dtype)) * (2 / (width - 1)) - 1
    y = (flow[:, 1] + torch.arange(height, dtype=flow.dtype)[:, None]) * (2 / (height - 1)) - 1
    return sample(image, torch.stack([x, y], -1))


def channelnorm(image: Tensor) -> Tensor:
    first, *others = image.split(1, 1)
    total = first * first
    for channel in others:
        total = total + channel * channel if torch.onnx.is_in_onnx_export() else total.addcmul_(channel, channel)
    return total.sqrt_()
