"""Splatting, DCNv3, deformable pooling and the filters in plain PyTorch, in the quickest ways that we know."""

import torch
import torchvision
from torch import Tensor
from torch.nn import functional


def corners(y: Tensor, x: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The four pixels around each position and their weights, on a last axis. One outside has weight 0."""

    def pair(position: Tensor, side: int) -> tuple[Tensor, Tensor]:
        low = position.detach().floor()
        pixels, fraction = torch.stack([low, low + 1], -1), position - low
        inside = pixels.clamp(0, side - 1)
        return inside.long(), torch.stack([1 - fraction, fraction], -1) * (inside == pixels)

    (rows, down), (columns, across) = pair(y, height), pair(x, width)
    pixels = rows[..., None] * width + columns[..., None, :]
    return pixels.flatten(-2), (down[..., None] * across[..., None, :]).flatten(-2)


def grid(y: Tensor, x: Tensor, height: int, width: int) -> Tensor:
    return torch.stack([x * (2 / (width - 1)) - 1, y * (2 / (height - 1)) - 1], -1)


def softsplat(image: Tensor, flow: Tensor, metric: Tensor, way: str) -> Tensor:
    """In the mode `soft`, for a batch of one."""
    _, channels, height, width = image.shape
    y, x, weights = flow[0, 1] + torch.arange(height)[:, None], flow[0, 0] + torch.arange(width), metric.exp()
    sent = torch.cat([image * weights, weights], 1)
    if way == "grid_sampler_2d_backward":
        places = grid(y, x, height, width)[None]
        sums = torch.ops.aten.grid_sampler_2d_backward(sent, sent, places, 0, 0, True, [True, False])[0][0].flatten(1)
    else:
        pixels, shares = (each.view(-1, 4).T.contiguous() for each in corners(y, x, height, width))
        planes = sent[0].flatten(1)
        rows = planes.T.contiguous() if way == "index_add" else planes
        sums = torch.zeros_like(rows)
        for own, share in zip(pixels, shares, strict=True):
            if way == "index_add":
                sums.index_add_(0, own, rows * share[:, None])
            else:
                sums.scatter_add_(1, own.expand_as(planes), planes * share)
        sums = sums.T if way == "index_add" else sums
    return (sums[:channels] / (sums[channels:] + 1e-7)).reshape(image.shape)


def dcnv3(image: Tensor, offset: Tensor, mask: Tensor, way: str) -> Tensor:
    """For a 3x3 kernel with a padding of 1."""
    batch, height, width, channels = image.shape
    moved, taps = offset.reshape(batch, height, width, -1, 9, 2), torch.arange(9)
    groups, mask = moved.shape[3], mask.reshape(moved.shape[:5])
    y = moved[..., 1] + (torch.arange(height).view(-1, 1, 1, 1) + taps % 3 - 1)
    x = moved[..., 0] + (torch.arange(width).view(-1, 1, 1) + taps // 3 - 1)
    if way == "embedding_bag":
        pixels, shares = corners(y, x, height, width)
        starts = torch.arange(batch).view(-1, 1, 1, 1, 1, 1) * (height * width * groups) + torch.arange(groups).view(
            -1, 1, 1
        )
        rows, weights = (pixels * groups + starts).view(-1, 36), (shares * mask[..., None]).view(-1, 36)
        table = image.view(-1, channels // groups)
        return functional.embedding_bag(rows, table, mode="sum", per_sample_weights=weights).view(image.shape)
    planes = image.permute(0, 3, 1, 2).reshape(batch * groups, -1, height, width)
    places = grid(y, x, height, width).permute(0, 3, 4, 1, 2, 5).reshape(batch * groups, 9, -1, 2)
    samples = functional.grid_sample(planes, places, align_corners=True)
    sums = (samples * mask.permute(0, 3, 4, 1, 2).reshape(batch * groups, 1, 9, -1)).sum(2)
    return sums.view(batch, channels, height, width).permute(0, 2, 3, 1).contiguous()


def dcnv4(image: Tensor, packed: Tensor, way: str) -> Tensor:
    parts = packed.unflatten(3, (-1, 27))
    return dcnv3(image, parts[..., :18], parts[..., 18:], way)


def pool(image: Tensor, boxes: Tensor, offset: Tensor, scale: float, samples: int, rounds: bool, way: str) -> Tensor:
    """For a batch of one, a `gamma` of 0.1 and one region. The position-sensitive kind `rounds` its boxes."""
    (_, channels, height, width), bins = image.shape, offset.shape[2]
    edges = (boxes[:, 1:].round() + torch.tensor([0, 0, 1, 1]) if rounds else boxes[:, 1:]) * scale - 0.5
    start, extent = edges[:, :2, None, None], (edges[:, 2:] - edges[:, :2])[..., None, None]
    places = torch.stack(torch.meshgrid(torch.arange(bins), torch.arange(bins), indexing="xy"))
    origins = start + places * (extent / bins) + offset * (0.1 * extent)
    if way == "torchvision's roi_align":
        each = torch.cat([origins, origins + extent / bins], 1).permute(0, 2, 3, 1).reshape(-1, 4) + 0.5
        means = torchvision.ops.roi_align(image, [each], 1, 1.0, samples, aligned=True)
        return means.view(len(boxes), bins, bins, channels).permute(0, 3, 1, 2).contiguous()
    along = origins[..., None] + (torch.arange(samples) + (0 if rounds else 0.5)) * (extent / bins / samples)[..., None]
    y, x, margin = along[:, 1, ..., None], along[:, 0, :, :, None], 0.5 if rounds else 1
    counts = ((y >= -margin) & (y <= height - 1 + margin) & (x >= -margin) & (x <= width - 1 + margin)).flatten(3)
    shares = counts / (counts.sum(3, keepdim=True).clamp(min=1) if rounds else samples**2)
    y, x = torch.broadcast_tensors(y.clamp(0, height - 1), x.clamp(0, width - 1))
    if way == "embedding_bag":
        pixels, weights = corners(y.flatten(3), x.flatten(3), height, width)
        table, weights = image[0].flatten(1).T.contiguous(), (weights * shares[..., None]).view(-1, 4 * samples**2)
        means = functional.embedding_bag(pixels.view(weights.shape), table, mode="sum", per_sample_weights=weights)
        return means.view(len(boxes), bins, bins, channels).permute(0, 3, 1, 2).contiguous()
    parts = torch.get_num_threads() if channels % torch.get_num_threads() == 0 else 1
    points = grid(y, x, height, width).view(1, -1, samples**2, 2).expand(parts, -1, -1, -1)
    values = functional.grid_sample(image.view(parts, -1, height, width), points, align_corners=True)
    return (values * shares.view(-1, samples**2)).sum(3).view(channels, -1, bins, bins).transpose(0, 1).contiguous()


def sepconv(image: Tensor, vertical: Tensor, horizontal: Tensor, way: str) -> Tensor:
    _, taps, height, width = vertical.shape
    if way == "bmm":
        # A row's horizontal kernels are the diagonals of one matrix.
        rows = functional.pad(horizontal.permute(0, 2, 3, 1), (0, width)).flatten(2)[..., :-width]
        windows = image.unfold(2, taps, 1).permute(0, 2, 1, 4, 3).flatten(2, 3)
        lines = (windows @ rows.unflatten(2, (width, -1)).transpose(2, 3)).unflatten(2, (-1, taps))
        return (lines * vertical.transpose(1, 2)[:, :, None]).sum(3).transpose(1, 2).contiguous()
    columns, weights, total = image.unfold(3, width, 1).transpose(2, 3), horizontal[:, None], torch.zeros(())
    for tap, share in enumerate(vertical.split(1, 1)):
        total = total + (columns[:, :, :, tap : tap + height] * weights).sum(2) * share
    return total


def stereo_lookup(volume: Tensor, coords: Tensor, radius: int, way: str) -> Tensor:
    length, x = volume.shape[3], coords[:, 0, ..., None]
    if way == "gather":
        low = x.floor()
        places = low.long() + torch.arange(-radius, radius + 2)
        inside = places.clamp(0, length - 1)
        values = volume.gather(3, inside) * (inside == places)
        samples = values[..., :-1].lerp(values[..., 1:], x - low)
    else:
        along = (x + torch.arange(-radius, radius + 1)).view(-1, 1, 2 * radius + 1) * (2 / (length - 1)) - 1
        places = torch.stack([along, torch.zeros_like(along)], 3)
        samples = functional.grid_sample(volume.view(-1, 1, 1, length), places, align_corners=True)
    return samples.view(*volume.shape[:3], -1).permute(0, 3, 1, 2).contiguous()


def upfirdn2d(image: Tensor, kernel: Tensor, up: int, down: int, way: str) -> Tensor:
    """For a 4x4 kernel and StyleGAN2's padding."""
    channels = image.shape[1]
    image = image.contiguous(memory_format=torch.channels_last) if "last" in way else image
    if up > 1:
        return functional.conv_transpose2d(
            image, kernel.repeat(channels, 1, 1, 1), None, up, 1, groups=channels
        ).contiguous()
    return functional.conv2d(
        image, kernel.flip(0, 1).repeat(channels, 1, 1, 1), None, down, 1, groups=channels
    ).contiguous()
