"""`torch.utils.cpp_extension.load` gives one of our modules, rather than compile an extension that we know."""

from __future__ import annotations

import functools
import importlib.util
import os
import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from .loader import spec_of
from .table import DropIn, drop_in

_DEFORM_CONV = "deform_conv_forward{0} deform_conv_backward_input{0} deform_conv_backward_parameters{0} "
_DEFORM_CONV += "modulated_deform_conv{0}_forward modulated_deform_conv{0}_backward"
# `load` takes any name, so what the sources export counts for more. The keys are names in the table.
_EXPORTS = {
    "fused_act_ext": "fused_bias_act",
    "upfirdn2d_ext": "upfirdn2d",
    "bias_act_plugin": "bias_act",
    "MultiScaleDeformableAttention": "ms_deform_attn_forward ms_deform_attn_backward",
    "_ext": "dcn_v2_forward dcn_v2_backward dcn_v2_psroi_pooling_forward dcn_v2_psroi_pooling_backward",
    "DCNv3": "dcnv3_forward dcnv3_backward",
    "DCNv4.ext": "dcnv4_forward dcnv4_backward flash_deform_attn_forward flash_deform_attn_backward",
    "deform_conv_ext": _DEFORM_CONV.format(""),
    "deform_conv_cuda": _DEFORM_CONV.format("_cuda"),
    "deform_pool_cuda": "deform_psroi_pooling_cuda_forward deform_psroi_pooling_cuda_backward",
}
# For sources that were left out of a copy.
_BY_NAME = {"fused": "fused_act_ext", "upfirdn2d": "upfirdn2d_ext", "deform_conv": "deform_conv_ext"}
# The attribute of an error that names the extension which could not be built.
UNBUILT = "anywarp_extension"


def recognise(name: str, sources: Iterable[str | os.PathLike[str]]) -> DropIn | None:
    texts = [Path(file).read_text("latin-1") for file in sources if os.path.isfile(file)]
    exported = {function for text in texts for function in re.findall(r'\.def\(\s*"(\w+)"', text)}
    if exported - {"forward", "backward"}:
        return next(
            (drop_in(known) for known, functions in _EXPORTS.items() if exported <= set(functions.split())), None
        )
    ours = drop_in(name if exported else _BY_NAME.get(name, name))
    return ours if ours and ours.holder and not ours.is_python and not ours.is_package else None


def replace_load(module: ModuleType) -> None:
    theirs = module.load
    if UNBUILT in vars(theirs):
        return

    @functools.wraps(theirs)
    def load(name: str, sources: Any, *arguments: Any, **keywords: Any) -> Any:
        ours = recognise(name, [sources] if isinstance(sources, (str, os.PathLike)) else sources)
        if ours is None or not keywords.get("is_python_module", True):
            try:
                return theirs(name, sources, *arguments, **keywords)
            except Exception as error:
                vars(error)[UNBUILT] = name
                raise
        spec: Any = spec_of(name, ours, [])
        made = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(made)
        return made

    vars(load)[UNBUILT] = None
    vars(module)["load"] = load
