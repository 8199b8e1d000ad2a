"""usage: python -m anywarp.launch wrappers.py CHECKOUTS NAME

Runs a repository's own Python wrapper on top of anywarp's module, and holds it against an oracle, forward and backward.
"""

import importlib
import importlib.util
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

CHECKOUTS = Path(sys.argv[1])


def random(*shape: int) -> Tensor:
    return torch.randn(shape).cuda()


def agree(wrapper: Callable[..., Tensor], oracle: Callable[..., Tensor], *inputs: Tensor, order: int = 1) -> None:
    def results(function: Callable[..., Tensor]) -> list[Tensor]:
        torch.manual_seed(1)
        leaves = [each.clone().requires_grad_() for each in inputs]
        found = [function(*leaves)]
        loss = (found[0].sin() * random(*found[0].shape)).sum()
        for step in range(order):
            gradients = torch.autograd.grad(loss, leaves, create_graph=step + 1 < order)
            found += gradients
            loss = gradients[0].square().sum()
        return found

    torch.testing.assert_close(results(wrapper), results(oracle), rtol=1e-3, atol=2e-4)


def load(folder: str, module: str, *, alone: str = "") -> Any:
    """The packages down to `alone` are left empty, since they import much else."""
    sys.path.insert(0, str(CHECKOUTS / folder))
    parts = alone.split(".") if alone else []
    for count in range(1, len(parts) + 1):
        package = sys.modules[".".join(parts[:count])] = types.ModuleType(".".join(parts[:count]))
        package.__path__ = [str(CHECKOUTS.joinpath(folder, *parts[:count]))]
    return importlib.import_module(module)


def deform_conv(x: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torchvision.ops.deform_conv2d(x, offset, weight, bias, 2, 1, 1, mask)


def deform_inputs() -> list[Tensor]:
    return [random(2, 4, 7, 9), random(2, 36, 4, 5), random(2, 18, 4, 5), random(6, 4, 3, 3), random(6)]


def same_pooling(wrapper: Callable[..., Tensor]) -> None:
    """Against the formula: the mean of two by two samples from each bin's corner, for a box inside the map."""

    def oracle(x: Tensor, offset: Tensor) -> Tensor:
        steps = torch.stack(torch.meshgrid(*[torch.arange(6) / 6] * 2, indexing="xy"))
        shares = steps + 0.02 * offset.repeat_interleave(2, 2).repeat_interleave(2, 3)
        places = torch.tensor([1.5, 2.5]) + shares.movedim(1, 3) * torch.tensor([6.5, 4.5])
        return functional.avg_pool2d(functional.grid_sample(x, places / 5.5 - 1, align_corners=True), 2)

    rois = torch.tensor([[0, 4.2, 5.8, 16, 14]]).cuda()
    agree(lambda x, offset: wrapper(x, rois, offset), oracle, random(1, 4, 12, 12), random(1, 2, 3, 3))


def centernet() -> None:
    theirs = load("CenterNet/src/lib/models/networks", "DCNv2.dcn_v2_func")
    agree(theirs.DCNv2Function(2, 1, 1, 2), deform_conv, *deform_inputs())
    same_pooling(theirs.DCNv2PoolingFunction(0.5, 3, 4, False, 1, 3, 2, 0.02))


def dcnv2() -> None:
    theirs = load("DCNv2", "dcn_v2")
    agree(lambda *inputs: theirs.dcn_v2_conv(*inputs, 2, 1, 1, 2), deform_conv, *deform_inputs())
    same_pooling(theirs.DCNv2Pooling(0.5, 3, 4, False, 1, 3, 2, 0.02))
    ours, rois = importlib.import_module("anywarp._dropin.dcn_v2"), torch.tensor([[0, 4.2, 5.8, 16, 14]]).cuda()
    layers = twins(*(each.DCNPooling(0.5, 3, 4, False, trans_std=0.1, deform_fc_dim=8) for each in (ours, theirs)))
    agree(*(lambda x, layer=layer: layer(x, rois) for layer in layers), random(1, 4, 12, 12))


def twins(ours: nn.Module, theirs: nn.Module) -> tuple[nn.Module, nn.Module]:
    for parameter in theirs.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours.cuda(), theirs.cuda()


def pwcnet() -> None:
    folder = "PWC-Net/PyTorch/external_packages/correlation-pytorch-master/correlation-pytorch"
    theirs = load(folder, "correlation_package.functions.corr")

    def oracle(a: Tensor, b: Tensor) -> Tensor:
        return (functional.unfold(b, 5, padding=2).view(2, 3, 25, 6, 7) * a[:, :, None]).mean(1)

    inputs = random(2, 3, 6, 7), random(2, 3, 6, 7)
    agree(theirs.correlation(2, 1, 2, 1, 1, 1), oracle, *inputs)
    agree(theirs.correlation1d(2, 1, 2, 1, 1, 1), lambda *maps: oracle(*maps)[:, 10:15], *inputs)


def same_resampling(theirs: Any) -> None:
    kernel = random(4, 3)
    for up, down, pad in [
        ((2, 2), (1, 1), (2, 1, 2, 1)),
        ((1, 1), (2, 2), (1, 1, 1, 1)),
        ((3, 1), (1, 2), (-1, 2, 0, 3)),
    ]:
        agree(
            lambda x, sizes=(up, down, pad): theirs.UpFirDn2d.apply(x, kernel, *sizes),
            lambda x, sizes=(*up, *down, *pad): theirs.upfirdn2d_native(x, kernel, *sizes),
            random(2, 3, 7, 8),
            order=2,
        )


def same_activation(function: Any) -> None:
    agree(
        lambda x, bias: function.apply(x, bias, 0.2, 1.4),
        lambda x, bias: 1.4 * functional.leaky_relu(x + bias[:, None, None], 0.2),
        random(2, 3, 4, 5),
        random(3),
        order=2,
    )


def stylegan2() -> None:
    same_resampling(load("stylegan2-pytorch", "op.upfirdn2d"))
    same_activation(load("stylegan2-pytorch", "op.fused_act").FusedLeakyReLUFunction)


def basicsr() -> None:
    same_resampling(load("BasicSR", "basicsr.ops.upfirdn2d.upfirdn2d", alone="basicsr"))
    same_activation(load("BasicSR", "basicsr.ops.fused_act.fused_act").FusedLeakyReLUFunction)
    theirs = load("BasicSR", "basicsr.ops.dcn.deform_conv")
    agree(lambda *inputs: theirs.modulated_deform_conv(*inputs, 2, 1, 1, 1, 2), deform_conv, *deform_inputs())


def internimage() -> None:
    theirs = load("InternImage/classification", "ops_dcnv3.functions.dcnv3_func")
    for centre in (0, 1):
        sizes = 3, 3, 2, 1, 1, 1, 1, 1, 2, 3, 1.5
        agree(
            lambda *inputs, rest=(*sizes, 256, centre): theirs.DCNv3Function.apply(*inputs, *rest),
            lambda *inputs, rest=(*sizes, centre): theirs.dcnv3_core_pytorch(*inputs, *rest),
            *(random(2, 7, 8, 6), random(2, 4, 8, 4 * (9 - centre)), random(2, 4, 8, 2 * (9 - centre))),
        )


def attention_inputs() -> tuple[tuple[Tensor, Tensor], list[Tensor]]:
    levels = torch.tensor([[3, 4], [2, 1]]).cuda(), torch.tensor([0, 12]).cuda()
    return levels, [random(1, 14, 2, 8), random(1, 5, 2, 2, 3, 2).sigmoid(), random(1, 5, 2, 2, 3)]


def dcnv4() -> None:
    theirs, three = load("DCNv4/DCNv4_op", "DCNv4"), load("DCNv4/classification", "ops_dcnv3.functions.dcnv3_func")
    sizes = 3, 3, 1, 1, 1, 1, 1, 1, 2, 16, 1.5

    def oracle(x: Tensor, packed: Tensor) -> Tensor:
        offset, mask = packed[..., :54].unflatten(3, (2, 27)).split(18, 4)
        return three.dcnv3_core_pytorch(x, offset.flatten(3), mask.flatten(3), *sizes, 0)

    agree(
        lambda *inputs: theirs.DCNv4Function.apply(*inputs, *sizes, 256, 0),
        oracle,
        random(2, 5, 6, 32),
        random(2, 5, 6, 56),
    )

    plain = load("Deformable-DETR/models/ops", "functions.ms_deform_attn_func").ms_deform_attn_core_pytorch
    levels, inputs = attention_inputs()
    agree(
        lambda v, p, w: theirs.FlashDeformAttnFunction.apply(
            v, *levels, torch.cat([p.flatten(3), w.flatten(3)], 3), 64, 3
        ),
        lambda v, p, w: plain(v, levels[0], p, w.flatten(3).softmax(3).view_as(w)),
        *inputs,
    )

    ours = importlib.import_module("anywarp._dropin.dcnv4")
    for options in [
        {},
        {"dw_kernel_size": 3, "center_feature_scale": True, "remove_center": True, "output_bias": False},
    ]:
        layers = twins(*(each.DCNv4(32, group=2, **options) for each in (ours, theirs)))
        agree(*(lambda x, layer=layer: layer(x, (4, 5)) for layer in layers), random(2, 20, 32))
    layers = [each.FlashDeformAttn(16, 2, 2, 3) for each in (ours, theirs)]
    torch.testing.assert_close(*(each.sampling_offsets.bias for each in layers))
    # Theirs rounds its locations to half precision.
    for columns in (2, 4):
        given = random(1, 5, 16), random(1, 5, 2, columns).sigmoid(), random(1, 14, 16), *levels
        torch.testing.assert_close(*(layer(*given) for layer in twins(*layers)), rtol=1e-2, atol=1e-2)


def groundingdino() -> None:
    package = "groundingdino.models.GroundingDINO"
    theirs, (levels, inputs) = load("GroundingDINO", f"{package}.ms_deform_attn", alone=package), attention_inputs()
    agree(
        lambda v, *rest: theirs.MultiScaleDeformableAttnFunction.apply(v, *levels, *rest, 64),
        lambda v, *rest: theirs.multi_scale_deformable_attn_pytorch(v, levels[0], *rest),
        *inputs,
    )


def raft_stereo() -> None:
    theirs, coords = load("RAFT-Stereo", "core.corr"), 8 + 6 * random(2, 2, 3, 16)
    blocks = theirs.CorrBlockFast1D, theirs.CorrBlock1D
    agree(
        *(lambda *maps, block=block: block(*maps, 2, 3)(coords) for block in blocks),
        random(2, 4, 3, 16),
        random(2, 4, 3, 16),
    )


def detectron2() -> None:
    theirs, (x, offset, mask, weight, bias) = load("detectron2", "detectron2.layers.deform_conv"), deform_inputs()
    agree(
        lambda *inputs: theirs.modulated_deform_conv(*inputs, 2, 1, 1, 1, 2), deform_conv, x, offset, mask, weight, bias
    )
    agree(
        lambda *inputs: theirs.deform_conv(*inputs, 2, 1, 1, 1, 2),
        lambda v, o, w: deform_conv(v, o, None, w),
        x,
        offset,
        weight,
    )
    assert "anywarp" in load("detectron2", "detectron2.utils.collect_env").collect_env_info()
    assert load("detectron2", "detectron2.evaluation.coco_evaluation").COCOeval_opt.__module__ == "pycocotools.cocoeval"


def detectors() -> None:
    sys.path.insert(0, str(CHECKOUTS / "mmcv-1.7.2"))
    theirs = load("DetectoRS", "mmdet.ops.dcn.deform_pool", alone="mmdet.ops.dcn")
    same_pooling(theirs.DeformRoIPooling(0.5, 3, 4, False, 1, 3, 2, 0.02))
    rois, target = torch.tensor([[1.0, 1, 2, 7, 6]]).cuda(), torch.tensor([0, 3, 1]).cuda()
    pool, loss = (getattr(load("DetectoRS", f"mmdet.ops.{name}"), name) for name in ("roi_pool", "sigmoid_focal_loss"))
    agree(lambda x: pool(x, rois, 2, 1.0), lambda x: torchvision.ops.roi_pool(x, rois, 2), random(2, 3, 8, 9))
    hot = functional.one_hot(target)[:, 1:].float()
    agree(lambda x: loss(x, target, 2.0, 0.25), lambda x: torchvision.ops.sigmoid_focal_loss(x, hot), random(3, 3))

    def reassembled(x: Tensor, masks: Tensor) -> Tensor:
        windows = functional.interpolate(functional.unfold(x, 3, padding=1).view(2, -1, 3, 4), scale_factor=2)
        return (windows.view(2, 5, 9, 6, 8) * masks[:, None]).sum(2)

    for name in ("carafe", "carafe_naive"):
        layer = getattr(load("DetectoRS", "mmdet.ops.carafe"), name)
        agree(lambda *inputs, layer=layer: layer(*inputs, 3, 1, 2), reassembled, random(2, 5, 3, 4), random(2, 9, 6, 8))


def mmcv() -> None:
    """What mmcv's own tests do not reach while tensors are on the CPU."""
    same_activation(load("mmcv", "mmcv.ops.fused_bias_leakyrelu").FusedBiasLeakyReLUFunction)
    theirs = load("mmcv", "mmcv.ops.upfirdn2d")
    for kernel, flip in [(random(3, 4), False), (random(5), True)]:
        options = {"up": [2, 1], "down": [1, 2], "padding": [2, 1, 3, 0], "flip_filter": flip, "gain": 2}
        agree(
            lambda x, f=kernel, options=options: theirs._upfirdn2d_cuda(**options).apply(x, f),
            lambda x, f=kernel, options=options: theirs._upfirdn2d_ref(x, f, **options),
            random(2, 3, 7, 8),
            order=2,
        )
    theirs = load("mmcv", "mmcv.ops.bias_act")
    for act in theirs.activation_funcs:
        # For a linear one, mmcv does not keep the result, so its own kernel cannot tell where that was clamped.
        options = {"act": act, "gain": 1.3, "clamp": None if act == "linear" else 1.1}
        agree(
            theirs._bias_act_cuda(**options).apply,
            lambda *inputs, options=options: theirs._bias_act_ref(*inputs, **options),
            *(random(2, 3, 4, 5), random(3)),
            order=2,
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[2]]()
