"""The modules that we stand in for, and when. Reading this imports no torch."""

from __future__ import annotations

import glob
import mmap
import os
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from typing import NamedTuple


class Import(NamedTuple):
    name: str
    # The parent package's folders.
    folders: Sequence[str]
    # What would be imported without us.
    installed: ModuleSpec | None

    def has_beside(self, pattern: str) -> bool:
        return any(glob.glob(os.path.join(glob.escape(folder), pattern)) for folder in self.folders)


def _contains(file: str, text: bytes) -> bool:
    try:
        with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(text) >= 0
    except (OSError, ValueError):
        return False


def _is_missing(asked: Import) -> bool:
    return asked.installed is None


def _is_not_python(asked: Import) -> bool:
    """Repositories also give such a name to code of their own. An egg has a stub in Python beside its binary."""
    file = (asked.installed and asked.installed.origin) or ""
    if not file.endswith(".py") or _contains(file, b"__bootstrap__"):
        return True
    return not (file.endswith("__init__.py") or _contains(file, b"def ") or _contains(file, b"class "))


def _is_dcn_v2(asked: Import) -> bool:
    """A binary is told by its bytes, without being loaded."""
    if asked.installed is None:
        return asked.name == "_ext" or asked.name.endswith("DCNv2._ext") or asked.has_beside("dcn_v2*.py")
    if asked.installed.origin is None or asked.installed.submodule_search_locations is not None:
        return False
    stem = os.path.join(glob.escape(os.path.dirname(asked.installed.origin)), "_ext")
    return any(_contains(file, b"dcn_v2_forward") for file in glob.glob(f"{stem}.*so") + glob.glob(f"{stem}.*pyd"))


def _is_not_an_old_sampler(asked: Import) -> bool:
    """Before it had `dilation`, its arguments had other places. Such a copy runs as it is, on our backend."""
    if asked.installed is None or asked.installed.origin is None:
        return True
    file = os.path.join(os.path.dirname(asked.installed.origin), "spatial_correlation_sampler.py")
    return _contains(file, b"dilationH") or not _contains(file, b"dilation_patchH")


def _is_unbuilt_cython(asked: Import) -> bool:
    files = (os.path.join(folder, "nms.pyx") for folder in asked.folders)
    return asked.installed is None and any(_contains(file, b"def soft_nms(") for file in files)


class DropIn(NamedTuple):
    # The module beside this one, and the class in it that holds the functions. Empty if there are none.
    holder: str
    project: str
    when: Callable[[Import], bool] | None = None
    # Which of the original's functions it does not have.
    lacks: str = ""
    # It stands for plain Python, where a missing name must be an ImportError.
    is_python: bool = False
    is_package: bool = False


def _python(holder: str, project: str, when: Callable[[Import], bool] | None = _is_missing) -> DropIn:
    return DropIn(holder, project, when, is_python=True, is_package=True)


_FLOWNET2, _MMDETECTION, _SAMPLER = "flownet2-pytorch", "mmdetection 1.x", "spatial-correlation-sampler"

# By the end of a module's name, so that it may be in any package.
_ANYWHERE = {
    "correlation_cuda": DropIn("flownet2.Correlation", _FLOWNET2),
    "resample2d_cuda": DropIn("flownet2.Resample2d", _FLOWNET2),
    "channelnorm_cuda": DropIn("flownet2.ChannelNorm", _FLOWNET2),
    "correlation_package._ext.correlation": DropIn("flownet2.Ffi", _FLOWNET2),
    "resample2d_package._ext.resample2d": DropIn("flownet2.Ffi", _FLOWNET2),
    "channelnorm_package._ext.channelnorm": DropIn("flownet2.Ffi", _FLOWNET2),
    **{f"{name}_package._ext": _python("", _FLOWNET2) for name in ("correlation", "resample2d", "channelnorm")},
    "correlation_package._ext.corr": DropIn("pwcnet.Extension", "PWC-Net"),
    "correlation_package.modules.corr": _python("pwcnet.Modules", "PWC-Net", None),
    "spatial_correlation_sampler": _python("correlation.Sampler", _SAMPLER, _is_not_an_old_sampler),
    "spatial_correlation_sampler_backend": DropIn("correlation.SamplerBackend", _SAMPLER),
    "alt_cuda_corr": DropIn("raft.AlternateCorrelation", "RAFT"),
    "corr_sampler": DropIn("raft.StereoSampler", "RAFT-Stereo", _is_not_python),
    "_ext": DropIn("deform.DcnV2", "DCNv2", _is_dcn_v2, is_package=True),
    "_ext.dcn_v2": DropIn("deform.DcnV2Ffi", "DCNv2"),
    "_ext.dcn_v2_double": DropIn("deform.DcnV2Ffi", "DCNv2"),
    "DCNv2.dcn_v2": _python("dcn_v2.Module", "DCNv2"),
    "external.nms": DropIn("nms.CenterNet", "CenterNet", _is_unbuilt_cython, lacks="soft_nms_merge"),
    "DCNv4.ext": DropIn("dcnv3.DcnV4", "DCNv4"),
    "MultiScaleDeformableAttention": DropIn("attention.Attention", "Deformable DETR"),
    "groundingdino._C": DropIn("attention.Attention", "GroundingDINO"),
    "deform_conv_ext": DropIn("deform.BasicSr", "BasicSR"),
    "fused_act_ext": DropIn("stylegan.FusedActivation", "StyleGAN2"),
    "upfirdn2d_ext": DropIn("stylegan.UpFirDn", "StyleGAN2"),
    "bias_act_plugin": DropIn("stylegan.BiasActivation", "StyleGAN2-ADA"),
    "upfirdn2d_plugin": DropIn("stylegan.UpFirDn", "StyleGAN2-ADA"),
    "detectron2._C": DropIn("detectron2.Extension", "detectron2", lacks="the functions for rotated boxes"),
    "detectron2.evaluation.fast_eval_api": _python("coco.FastEvaluation", "detectron2", None),
    "mmcv._ext": DropIn("mmcv.Extension", "mmcv", lacks="the functions for point clouds, and other rare ones"),
    "deform_conv_cuda": DropIn("deform.Mmdetection", _MMDETECTION),
    "deform_pool_cuda": DropIn("deform_pool.Mmdetection", _MMDETECTION),
    "roi_align_cuda": DropIn("detection.RoiAlign", _MMDETECTION),
    "roi_pool.roi_pool_cuda": DropIn("roi_pool.Mmdetection", _MMDETECTION),
    "nms.nms_cpu": DropIn("nms.MmdetectionCpu", _MMDETECTION, _is_not_python),
    "nms.nms_cuda": DropIn("nms.MmdetectionCuda", _MMDETECTION),
    "sigmoid_focal_loss.sigmoid_focal_loss_cuda": DropIn("focal_loss.Mmdetection", _MMDETECTION),
    "carafe.carafe_cuda": DropIn("carafe.Mmdetection", _MMDETECTION),
    "carafe.carafe_naive_cuda": DropIn("carafe.MmdetectionNaive", _MMDETECTION),
    "ops.utils.compiling_info": DropIn("detection.CompilingInfo", _MMDETECTION),
    # mmdetection imports these with the rest, so they must exist.
    **dict.fromkeys(
        ["masked_conv.masked_conv2d_cuda", "affine_grid.affine_grid_cuda", "grid_sampler.grid_sampler_cuda"],
        DropIn("", _MMDETECTION),
    ),
}

# By the whole name.
_AT_THE_TOP = {
    "DCNv3": DropIn("dcnv3.DcnV3", "InternImage", _is_not_python),
    "dcn_v2": _python("dcn_v2.Module", "DCNv2"),
    "DCNv2": _python("", "DCNv2"),
    "mmdet.version": _python("detection.Version", _MMDETECTION),
    **{f"correlation_package{part}": _python("", "PWC-Net") for part in ("", ".modules", ".functions")},
    "correlation_package.functions.corr": _python("pwcnet.Functions", "PWC-Net"),
    **dict.fromkeys(
        [
            "DCNv4",
            *(f"DCNv4.modules{part}" for part in ("", ".dcnv4", ".flash_deform_attn")),
            *(f"DCNv4.functions{part}" for part in ("", ".dcnv4_func", ".flash_deform_attn_func")),
        ],
        _python("dcnv4.Package", "DCNv4"),
    ),
}


def drop_in(name: str) -> DropIn | None:
    """What may stand in for a module of this name, if its `when` agrees."""
    parts = name.split(".")
    ends = (".".join(parts[start:]) for start in range(len(parts)))
    return _AT_THE_TOP.get(name) or next((_ANYWHERE[end] for end in ends if end in _ANYWHERE), None)
