"""usage: python -m anywarp.launch openmmlab.py CHECKOUTS NAME

Takes a training step and makes a prediction with models of mmdetection, mmflow or mmagic, on an mmcv that was never built.
"""

import importlib
import sys
import types
from pathlib import Path

import torch
from torch import Tensor, nn

CHECKOUTS = Path(sys.argv[1])


def check_step(name: str, model: nn.Module, losses: list[Tensor]) -> None:
    loss = torch.stack([each.sum() for each in losses]).sum()
    loss.backward()
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    assert (
        loss.isfinite() and all(each.isfinite().all() for each in gradients) and any(each.any() for each in gradients)
    )
    print(f"{name}: the loss is {loss.item():.3f}, and {len(gradients)} parameters have gradients", flush=True)


def mmdetection() -> None:
    sys.path.insert(0, str(CHECKOUTS / "mmcv-2.1.0"))
    import mmdet
    from mmdet.registry import MODELS
    from mmdet.testing import demo_mm_inputs
    from mmdet.utils import register_all_modules
    from mmengine import Config

    register_all_modules()
    for name in [
        "faster_rcnn/faster-rcnn_r50_fpn_soft-nms_1x_coco",
        "mask_rcnn/mask-rcnn_r50_fpn_1x_coco",
        "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco",
        "retinanet/retinanet_r18_fpn_1x_coco",
        "dino/dino-4scale_r50_8xb2-12e_coco",
        "carafe/faster-rcnn_r50_fpn-carafe_1x_coco",
        "dcnv2/faster-rcnn_r50_fpn_mdpool_1x_coco",
    ]:
        settings = Config.fromfile(Path(mmdet.__file__).parent / f".mim/configs/{name}.py").model
        if "dino" in name:
            settings.num_queries, settings.encoder.num_layers, settings.decoder.num_layers = 20, 1, 2
        elif "rcnn" in name:
            settings.train_cfg.rpn_proposal.max_per_img = settings.test_cfg.rpn.max_per_img = 20
            settings.test_cfg.rcnn.score_thr = 0.001
        model = MODELS.build(settings).cuda()
        batch = model.data_preprocessor(demo_mm_inputs(1, [[3, 96, 128]], with_mask=True), True)
        losses = [each for key, each in model(**batch, mode="loss").items() if "loss" in key]
        check_step(name, model, [part for each in losses for part in (each if isinstance(each, list) else [each])])
        with torch.no_grad():
            assert len(model.eval()(**batch, mode="predict")[0].pred_instances)


def mmflow() -> None:
    sys.path[:0] = [str(CHECKOUTS / "mmcv-1.7.2"), str(CHECKOUTS / "mmflow")]
    from mmcv import Config
    from mmflow.models import build_flow_estimator

    for name in ["pwcnet", "flownetc", "maskflownets", "raft"]:
        model = build_flow_estimator(
            Config.fromfile(CHECKOUTS / f"mmflow/configs/_base_/models/{name}.py").model
        ).cuda()
        frames, flow = torch.rand(1, 6, 128, 128).cuda(), torch.randn(1, 2, 128, 128).cuda()
        check_step(name, model, list(model(frames, flow_gt=flow, valid=None, test_mode=False).values()))
        with torch.no_grad():
            assert model.eval()(frames, test_mode=True)[0]["flow"].shape == (128, 128, 2)


def mmagic() -> None:
    sys.path[:0] = [str(CHECKOUTS / "mmcv-2.1.0"), str(CHECKOUTS / "mmagic")]
    # These would import every model, with the packages that diffusion needs.
    editors = [f"editors.{name}" for name in ("basicvsr", "basicvsr_plusplus_net", "edvr", "tdan")]
    for package in ["mmagic.models", *(f"mmagic.models.{name}" for name in ("archs", "editors", *editors))]:
        sys.modules[package] = types.ModuleType(package)
        sys.modules[package].__path__ = [str(CHECKOUTS.joinpath("mmagic", *package.split(".")))]
    for name, file in [("PixelShufflePack", "upsample"), ("ResidualBlockNoBN", "sr_backbone")]:
        found = getattr(importlib.import_module(f"mmagic.models.archs.{file}"), name)
        setattr(sys.modules["mmagic.models.archs"], name, found)
    from mmagic.models.editors.basicvsr_plusplus_net.basicvsr_plusplus_net import BasicVSRPlusPlusNet
    from mmagic.models.editors.edvr.edvr_net import EDVRNet
    from mmagic.models.editors.tdan.tdan_net import TDANNet

    for model, size in [(EDVRNet(3, 3), 16), (TDANNet(), 16), (BasicVSRPlusPlusNet(16, 1), 64)]:
        found = model.cuda()(torch.rand(1, 5, 3, size, size).cuda())
        check_step(type(model).__name__, model, [(found[0] if isinstance(found, tuple) else found).square().mean()])


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[2]]()
