"""NeuFlow v2 with the authors' keys, from frames of 0 to 255 whose sides are multiples of 16."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from raft import Lookup, convex_upsample, folded, pixel_grid

ITERATIONS = 8


def conv(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, stride, (side + 1 - stride) // 2, bias=False)


def tokens(image: Tensor) -> Tensor:
    return image.flatten(2).transpose(1, 2)


def attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """PyTorch's fast kernel needs an axis of heads."""
    return functional.scaled_dot_product_attention(queries[:, None], keys[:, None], values[:, None])[:, 0]


class Block(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, inputs: int, outputs: int, side: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv1, self.norm1 = conv(inputs, outputs, side, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.norm2 = conv(outputs, outputs), nn.BatchNorm2d(outputs)

    def folded(self) -> nn.Module:
        return nn.Sequential(
            folded(self.conv1, self.norm1), nn.LeakyReLU(0.1), folded(self.conv2, self.norm2), nn.LeakyReLU(0.1)
        )


class Merge(nn.Sequential):  # type: ignore[misc, unused-ignore]
    def __init__(self, width: int) -> None:
        super().__init__(conv(2 * width, width), nn.GELU(), conv(width, width), nn.BatchNorm2d(width))

    def folded(self) -> nn.Module:
        return nn.Sequential(self[0], self[1], folded(self[2], self[3]))


class CrossAttention(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.merge = (nn.Linear(192, 192) for _ in range(4))
        self.norm1, self.norm2 = nn.LayerNorm(192), nn.LayerNorm(192)
        self.mlp = nn.Sequential(nn.Linear(384, 384, bias=False), nn.GELU(), nn.Linear(384, 192, bias=False))

    def forward(self, own: Tensor) -> Tensor:
        other = own.flip(0)
        message = self.norm1(self.merge(attention(self.q_proj(own), self.k_proj(other), self.v_proj(other))))
        return own + self.norm2(self.mlp(torch.cat([own, message], 2)))


class Rectified(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = conv(inputs, outputs)

    def folded(self) -> nn.Module:
        return nn.Sequential(self.conv, nn.LeakyReLU(0.1))


class Refinement(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, width: int, iterations: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = Rectified(212, 128), Rectified(128, width)
        self.conv_layers = nn.Sequential(*(Rectified(width, width) for _ in range(5)))
        self.conv3, self.iterations = nn.Conv2d(width, 66, 3, padding=1), iterations

    def forward(self, features: Tensor, context: Tensor, flow: Tensor) -> Tensor:
        lookup, state = Lookup(features[:1], features[1:], 1), torch.zeros_like(context)
        radius = torch.full_like(context[:, :1], 4)
        for _ in range(self.iterations):
            x = self.conv1(torch.cat([lookup(flow), context, state, flow, radius], 1))
            x = self.conv3(self.conv_layers(self.conv2(x)))
            flow, state = flow + x[:, :2], x[:, 2:].clamp(-4, 4)
        return flow


class NeuFlow(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.ModuleDict(
            {
                "block_8_1": Block(3, 256, 8, 4),
                "block_8_2": Block(3, 128, 6, 2),
                "block_cat_8": Block(384, 192),
                "block_16_1": Block(3, 128, 6, 2),
                "block_8_16": Block(192, 128, 6, 2),
                "block_cat_16": Block(256, 190),
            }
        )
        self.cross_attn_s16 = nn.ModuleDict(
            {"layers": nn.Sequential(CrossAttention(), CrossAttention()), "norm": nn.BatchNorm2d(192)}
        )
        self.merge_s8, self.context_merge_s8 = Merge(128), Merge(64)
        self.refine_s16, self.refine_s8 = Refinement(128, 1), Refinement(96, ITERATIONS)
        self.conv_s8 = Block(3, 128, 8, 8)
        self.upsample_s8 = nn.ModuleDict(
            {
                "conv1": nn.Conv2d(130, 256, 3, padding=1),
                "conv2": nn.Conv2d(256, 512, 3, padding=1),
                "conv3": nn.Conv2d(512, 576, 1),
            }
        )

    def folded(self) -> nn.Module:
        first, second, third = self.upsample_s8.values()
        self.upsample_s8 = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), third)
        return self

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        frames, blocks = torch.cat([first, second]) / 255, self.backbone
        half = functional.avg_pool2d(frames, 2)
        quarter = functional.avg_pool2d(half, 2)
        fine = blocks.block_cat_8(torch.cat([blocks.block_8_1(half), blocks.block_8_2(quarter)], 1))
        parts = [blocks.block_16_1(functional.avg_pool2d(quarter, 2)), blocks.block_8_16(fine)]
        coarse = blocks.block_cat_16(torch.cat(parts, 1))

        height, width = map(int, coarse.shape[2:])
        grid = pixel_grid(height, width)
        positions = torch.cat([grid[:, 1:] - height / 2, grid[:, :1] - width / 2], 1).repeat(2, 1, 1, 1)
        attended = self.cross_attn_s16.layers(tokens(torch.cat([coarse, positions], 1)))
        coarse = self.cross_attn_s16.norm(attended.transpose(1, 2).reshape(2, -1, height, width))
        matches = attention(tokens(coarse[:1, 64:]), tokens(coarse[1:, 64:]), tokens(grid))
        flow = matches.transpose(1, 2).reshape(grid.shape) - grid
        flow = self.refine_s16(coarse[:, 64:], coarse[:1, :64].relu(), flow)

        doubled = functional.interpolate(coarse, scale_factor=2.0)
        features = self.merge_s8(torch.cat([fine[:, 64:], doubled[:, 64:]], 1))
        context = self.context_merge_s8(torch.cat([fine[:1, :64], doubled[:1, :64]], 1).relu())
        flow = self.refine_s8(features, context, functional.interpolate(2 * flow, scale_factor=2.0))
        return convex_upsample(flow, self.upsample_s8(torch.cat([flow, self.conv_s8(frames[:1])], 1)))
