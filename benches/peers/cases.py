"""Who is compared with anywarp on which case, and the ratio to reach."""

from collections.abc import Callable
from dataclasses import dataclass

import extensions
import ordinary
import with_ncnn
import with_onnx
import with_opencv
import with_torch
import with_wgsl
from deformable import MODELS
from networks import NETWORKS
from problem import Formulations, Problem

# Tolerances are shares of the largest value. This one leaves room for Winograd on both sides.
SUMS = 1e-4
# A position near 1000 has a step of 6e-5 in f32, and `grid_sample` rounds it twice more.
SAMPLING = 5e-4
NETWORK = 1e-3


@dataclass(frozen=True)
class Row:
    case: str
    peer: str
    formulations: Callable[[Problem], Formulations]
    # None for a peer that runs another algorithm.
    tolerance: float | None
    # The least that the peer's time over ours may be.
    target: float | None = None


ROWS = {
    "cpu": [
        Row("correlation-flownetc", "PyTorch", with_torch.correlation, SUMS, 2.5),
        Row("correlation-pwc", "PyTorch", with_torch.correlation, SUMS, 4),
        Row("resample-3", "PyTorch", with_torch.resample, SAMPLING, 3),
        Row("resample-3", "OpenCV", with_opencv.resample, SAMPLING, 1.5),
        Row("resample-64", "PyTorch", with_torch.resample, SAMPLING, 2),
        Row("channelnorm", "PyTorch", with_torch.channelnorm, SUMS, 1),
        Row("deform-64", "ONNX Runtime", with_onnx.deform, SUMS, 2),
        Row("deform-256", "ONNX Runtime", with_onnx.deform, SUMS, 1.2),
        Row("conv-256", "ncnn", with_ncnn.cpu_convolution, SUMS, 1),
        Row("conv-256", "PyTorch", with_torch.convolution, SUMS),
        Row("conv-256", "ONNX Runtime", with_onnx.convolution, SUMS),
        Row("roi-align", "PyTorch", with_torch.roi_align, SUMS),
        Row("deform-attention", "PyTorch", with_torch.attention, SUMS),
        *(
            Row(name, peer, formulations, NETWORK, {"flownet2": 1.4, "flownet2c": 1.4, "raft-small": 3.5}.get(name, 2))
            for name in NETWORKS
            for peer, formulations in [("PyTorch", with_torch.network), ("ONNX Runtime", with_onnx.network)]
        ),
        Row("builtin", "OpenCV", with_opencv.dis, None, 1),
    ],
    "vulkan": [
        Row("correlation-flownetc", "WGSL", with_wgsl.correlation, SUMS, 8),
        Row("correlation-pwc", "WGSL", with_wgsl.correlation, SUMS, 8),
        Row("resample-3", "ONNX Runtime WebGPU", with_onnx.webgpu_resample, SAMPLING, 1.5),
        Row("resample-64", "ONNX Runtime WebGPU", with_onnx.webgpu_resample, SAMPLING, 1.5),
        Row("channelnorm", "ONNX Runtime WebGPU", with_onnx.webgpu_channelnorm, SUMS, 1.5),
        Row("deform-64", "WGSL", with_wgsl.deform, SUMS, 5),
        Row("deform-256", "WGSL", with_wgsl.deform, SUMS, 5),
        Row("conv-256", "ncnn", with_ncnn.vulkan_convolution, SUMS, 1.2),
        *(Row(name, "ONNX Runtime WebGPU", with_onnx.webgpu_file, NETWORK, 2) for name in MODELS),
    ],
}
# Those from `grid-sample-3` on run through the Python package.
CASES = [
    *dict.fromkeys([*(row.case for rows in ROWS.values() for row in rows), *ordinary.TARGETS]),
    "grid-sample-3",
    "pix2pixhd",
    *extensions.CASES,
]
