"""The part of `detectron2._C` that we have."""

from __future__ import annotations

from .deform import BasicSr
from .detection import CompilingInfo, RoiAlign


class Extension:
    deform_conv_forward = BasicSr.deform_conv_forward
    deform_conv_backward_input = BasicSr.deform_conv_backward_input
    deform_conv_backward_filter = BasicSr.deform_conv_backward_parameters
    modulated_deform_conv_forward = BasicSr.modulated_deform_conv_forward
    modulated_deform_conv_backward = BasicSr.modulated_deform_conv_backward
    # Early versions have their own RoIAlign.
    roi_align_forward, roi_align_backward = RoiAlign.forward_v2, RoiAlign.backward_v2
    get_compiler_version = CompilingInfo.get_compiler_version
    get_cuda_version = CompilingInfo.get_compiling_cuda_version

    @staticmethod
    def has_cuda() -> bool:
        return False
