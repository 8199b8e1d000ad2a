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

# `load` takes any name, so what the sources export counts for more. The values are names in the table.
_BY_FUNCTION = {
    "fused_bias_act": "fused_act_ext",
    "upfirdn2d": "upfirdn2d_ext",
    "bias_act": "bias_act_plugin",
    "dcn_v2_forward": "_ext",
    "dcnv3_forward": "DCNv3",
    "dcnv4_forward": "DCNv4.ext",
    "ms_deform_attn_forward": "MultiScaleDeformableAttention",
    "deform_conv_backward_parameters": "deform_conv_ext",
    "deform_conv_backward_parameters_cuda": "deform_conv_cuda",
    "deform_psroi_pooling_cuda_forward": "deform_pool_cuda",
}
# For sources that were left out of a copy.
_BY_NAME = {"fused": "fused_act_ext", "upfirdn2d": "upfirdn2d_ext", "deform_conv": "deform_conv_ext"}
# No extension that we know has more, so one that does is a collection of several.
_MOST_FUNCTIONS = 5
# The attribute of an error that names the extension which could not be built.
UNBUILT = "anywarp_extension"


def recognise(name: str, sources: Iterable[str | os.PathLike[str]]) -> DropIn | None:
    texts = [Path(file).read_text("latin-1") for file in sources if os.path.isfile(file)]
    exported = [function for text in texts for function in re.findall(r'\.def\(\s*"(\w+)"', text)]
    known = {_BY_FUNCTION[function] for function in exported if function in _BY_FUNCTION}
    if len(known) == 1 and len(set(exported)) <= _MOST_FUNCTIONS:
        return drop_in(known.pop())
    if exported and (name == "_ext" or not set(exported) <= {"forward", "backward"}):
        return None
    ours = drop_in(name if exported else _BY_NAME.get(name, name))
    return ours if ours and ours.holder and not ours.is_python else None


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
