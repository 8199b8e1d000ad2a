"""torchvision's RAFT small, and the parts that later networks took from RAFT."""

import torch
from torch import Tensor, nn
from torch.nn import functional

ITERATIONS = 12


def pixel_grid(height: int, width: int) -> Tensor:
    y, x = torch.meshgrid(torch.arange(float(height)), torch.arange(float(width)), indexing="ij")
    return torch.stack([x, y])[None]


def folded(layer: nn.Module, norm: nn.Module) -> nn.Module:
    return nn.utils.fuse_conv_bn_eval(layer, norm)


class Lookup:
    """Windows of 9x9 in the correlations of all pairs of pixels, with x varying slowest."""

    def __init__(self, first: Tensor, second: Tensor, levels: int) -> None:
        channels, height, width = map(int, first.shape[1:])
        queries = first[0].flatten(1).T / channels**0.5
        self.pixels, self.volumes = pixel_grid(height, width), []
        for level in range(levels):
            second = functional.avg_pool2d(second, 2) if level else second
            self.volumes.append((queries @ second[0].flatten(1)).view(-1, 1, height >> level, width >> level))

    def __call__(self, flow: Tensor) -> Tensor:
        centres = (self.pixels + flow).permute(2, 3, 0, 1).reshape(-1, 1, 1, 2)
        offsets, windows = pixel_grid(9, 9).permute(0, 3, 2, 1) - 4, []
        for level, volume in enumerate(self.volumes):
            units = torch.tensor([2 / (int(side) - 1) for side in volume.shape[:1:-1]])
            grid = (centres / 2**level + offsets) * units - 1
            windows.append(functional.grid_sample(volume, grid, align_corners=True).view(1, *flow.shape[2:], 81))
        return torch.cat(windows, 3).permute(0, 3, 1, 2)


def convex_upsample(flow: Tensor, logits: Tensor) -> Tensor:
    height, width = map(int, flow.shape[2:])
    shares = logits.permute(0, 2, 3, 1).reshape(-1, 9, 64).softmax(1)
    neighbours = functional.unfold(8 * flow, 3, padding=1).view(2, 9, -1).permute(2, 0, 1)
    blocks = (neighbours @ shares).view(height, width, 2, 8, 8)
    return blocks.permute(2, 0, 3, 1, 4).reshape(1, 2, 8 * height, 8 * width)


class RaftSmall(nn.Module):  # type: ignore[misc, unused-ignore]
    """From frames of 0 to 255, upsampling only the last iteration as anywarp does."""

    def __init__(self) -> None:
        # Imported late, so that it does not count towards FlowNet's memory.
        from torchvision.models.optical_flow import raft_small

        super().__init__()
        for name, part in raft_small().named_children():
            self.add_module(name, part)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        frames = torch.cat([first, second]) / 127.5 - 1
        features = self.context_encoder(frames[:1])
        split = self.update_block.hidden_state_size
        hidden, context = features[:, :split].tanh(), features[:, split:].relu()
        self.corr_block.build_pyramid(*self.feature_encoder(frames).split(1))
        pixels = pixel_grid(*features.shape[2:])
        # Not a constant, on which `optimize_for_inference` fails.
        flow = torch.zeros_like(features[:, :2])
        for _ in range(ITERATIONS):
            hidden, change = self.update_block(hidden, context, self.corr_block.index_pyramid(pixels + flow), flow)
            flow = flow + change
        self.corr_block.corr_pyramid.clear()
        return functional.interpolate(8 * flow, scale_factor=8.0, mode="bilinear", align_corners=True)
