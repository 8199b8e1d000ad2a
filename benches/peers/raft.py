"""torchvision's RAFT small, from frames of 0 to 255, upsampling only the last iteration as anywarp does."""

import torch
from torch import Tensor, nn
from torch.nn import functional

ITERATIONS = 12


class RaftSmall(nn.Module):  # type: ignore[misc, unused-ignore]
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
        y, x = torch.meshgrid(*(torch.arange(float(side)) for side in features.shape[2:]), indexing="ij")
        pixels = torch.stack([x, y])[None]
        # Not a constant, on which `optimize_for_inference` fails.
        flow = torch.zeros_like(features[:, :2])
        for _ in range(ITERATIONS):
            hidden, change = self.update_block(hidden, context, self.corr_block.index_pyramid(pixels + flow), flow)
            flow = flow + change
        self.corr_block.corr_pyramid.clear()
        return functional.interpolate(8 * flow, scale_factor=8.0, mode="bilinear", align_corners=True)
