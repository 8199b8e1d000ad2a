"""Well-known classifiers and detectors as ONNX files, for the benchmark and for `tests/onnx/detectors.py`.

All have seeded weights, except DETR, whose trained ones are downloaded. Run this file to export some into a folder.
"""

import argparse
import contextlib
import io
import logging
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import torch
import torchvision
from PIL import Image
from safetensors.numpy import save_file
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import detection, resnet

from deformable import OPSET, Modulated, conv
from problem import Array, BenchmarkError

# Height and width.
Size = tuple[int, int]
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# How the names of the layers that predict sampling offsets end.
OFFSETS = (".predict", ".sampling_offsets")


def picture(size: Size, seed: int = 0) -> Array:
    """Noise at several scales, so that deep features differ from place to place as a photograph's do."""
    generator = torch.Generator().manual_seed(seed)
    layers = (torch.randn(1, 3, *(side // step + 2 for side in size), generator=generator) for step in (1, 4, 16, 64))
    total = torch.stack([functional.interpolate(layer, size, mode="bilinear") for layer in layers]).sum(0)
    return numpy.asarray(total / total.std())


def photograph(path: Path, size: Size) -> Array:
    levels = numpy.asarray(Image.open(path).convert("RGB").resize(size[::-1], Image.Resampling.BILINEAR))
    scaled = (levels / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return numpy.ascontiguousarray(scaled.transpose(2, 0, 1)[None], numpy.float32)


def is_batch_norm(layer: nn.Module) -> bool:
    """Each library has a frozen kind of its own."""
    return hasattr(layer, "running_var")


def seeded(network: nn.Module, size: Size, spreads: dict[str, float] | None = None) -> nn.Module:
    """Replaces all weights with ones that keep activations near 1, as trained ones do. The libraries' own have zeros
    and tiny layer scales, which would hide errors. `spreads` has the deviation of the layers whose names end so."""
    network.eval().requires_grad_(False)
    for name, parameter in network.named_parameters():
        if name.endswith(("gamma", "layer_scale")):
            parameter.uniform_(0.3, 0.7)
        elif parameter.ndim > 1:
            parameter.normal_(0, 1 if "embeddings" in name else 1 / math.sqrt(parameter[0].numel()))
        elif name.endswith("weight"):
            parameter.uniform_(0.8, 1.2)
        else:
            parameter.normal_(0, 0.1)
    # Full-strength residual branches would magnify rounding from block to block.
    spreads = {"bn3": 0.3, "f.c.1": 0.3, "layer.2.normalization": 0.3, **(spreads or {})}
    # So would sampling positions that depend strongly on the features. They get most of their size from a bias.
    spreads |= dict.fromkeys(OFFSETS, 0.2)
    offsets = [layer for name, layer in network.named_modules() if name.endswith(OFFSETS)]
    pending = {
        layer: next((spread for ending, spread in spreads.items() if name.endswith(ending)), 1.0)
        for name, layer in network.named_modules()
        if is_batch_norm(layer) or isinstance(layer, nn.Conv2d) or name.endswith(tuple(spreads))
    }

    def calibrate(layer: Any, arguments: tuple[Tensor, ...]) -> None:
        if layer not in pending:
            return
        spread, x = pending.pop(layer), arguments[0]
        if is_batch_norm(layer):
            layer.running_mean.copy_(x.mean((0, 2, 3)))
            # One variance for all channels, as a nearly constant one would be blown up.
            layer.running_var.fill_((x - x.mean((0, 2, 3), keepdim=True)).square().mean())
            layer.weight.uniform_(0.8 * spread, 1.2 * spread)
            layer.bias.normal_(0, 0.2 * spread)
            return
        output = layer.forward(x)
        rows = (output.movedim(1, -1) if isinstance(layer, nn.Conv2d) else output).flatten(0, -2)
        # Without its mean, a head's output depends on the place, and one class does not win everywhere.
        if layer.bias is not None and len(rows) >= 16:
            layer.bias.sub_(0.9 * rows.mean(0))
            rows = rows - 0.9 * rows.mean(0)
        for parameter in layer.parameters():
            parameter.mul_(spread / rows.std())
        if layer in offsets:
            layer.bias.add_(1.5 * torch.randn_like(layer.bias))

    hooks = [layer.register_forward_pre_hook(calibrate) for layer in pending]
    network(torch.from_numpy(picture(size)))
    for hook in hooks:
        hook.remove()
    return network


def from_torchvision(name: str, size: Size, _: bool) -> nn.Module:
    return seeded(torchvision.models.get_model(name), size)


def from_timm(name: str, size: Size, _: bool) -> nn.Module:
    import timm

    return seeded(timm.create_model(name, img_size=size), size)


class Queries(nn.Module):  # type: ignore[misc, unused-ignore]
    """One of the DETR family. It gives a row of logits and a box for each query."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        found = self.model(pixel_values=image)
        return found.logits[0], found.pred_boxes[0]


def detr(*_: object) -> nn.Module:
    import transformers

    return Queries(transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"))


def rt_detr(size: Size, is_small: bool) -> nn.Module:
    """RT-DETR-R18."""
    import transformers

    widths = [16, 16, 32, 64] if is_small else [64, 128, 256, 512]
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=widths[0], hidden_sizes=widths, depths=[2] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    thin = {"d_model": 64, "encoder_hidden_dim": 64, "decoder_in_channels": [64] * 3, "num_queries": 30}
    thin |= {"encoder_ffn_dim": 128, "decoder_ffn_dim": 128}
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=widths[1:],
        hidden_expansion=0.5,
        decoder_layers=3,
        num_labels=80,
        **(thin if is_small else {}),
    )
    spreads = {"layer.1.normalization": 0.3, "o_proj": 0.3, "output_proj": 0.3}
    heads = ["enc_bbox_head", *(f"bbox_embed.{layer}" for layer in range(3))]
    spreads |= {f"{head}.layers.2": 0.02 for head in heads}
    return seeded(Queries(transformers.RTDetrForObjectDetection(config)), size, spreads)


def deformable_detr(size: Size, is_small: bool) -> nn.Module:
    import transformers

    thin = {"embedding_size": 16, "hidden_sizes": [32, 32, 64, 64], "depths": [1] * 4}
    backbone = transformers.ResNetConfig(out_indices=[2, 3, 4], **(thin if is_small else {}))
    thin = {"d_model": 64, "encoder_ffn_dim": 128, "decoder_ffn_dim": 128, "num_queries": 30}
    thin |= {"encoder_layers": 2, "decoder_layers": 2}
    config = transformers.DeformableDetrConfig(backbone_config=backbone, num_labels=91, **(thin if is_small else {}))
    spreads = {"output_proj": 0.3, "o_proj": 0.3}
    model = transformers.DeformableDetrForObjectDetection(config)
    # TorchScript's exporter writes these points as float64, in which ONNX Runtime has no GridSample.
    points = model.model.encoder.get_reference_points
    model.model.encoder.get_reference_points = lambda *given, **named: points(*given, **named).float()
    return seeded(Queries(model), size, spreads)


class Regions(nn.Module):  # type: ignore[misc, unused-ignore]
    """One of torchvision's detectors. It gives boxes, labels, scores and perhaps masks."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.model([image[0]])[0].values())


def rcnn(has_masks: bool, size: Size, is_small: bool) -> nn.Module:
    """ResNet-50 with a feature pyramid, and 300 proposals. The small one is far thinner."""
    trunk = resnet.ResNet(resnet.BasicBlock, [1] * 4) if is_small else resnet.resnet50()
    inputs, width = [(64 if is_small else 256) << level for level in range(4)], 16 if is_small else 256
    levels = {f"layer{level + 1}": str(level) for level in range(4)}
    backbone = detection.backbone_utils.BackboneWithFPN(trunk, levels, inputs, width)
    options: dict[str, Any] = {"num_classes": 11 if is_small else 91, "min_size": min(size), "max_size": max(size)}
    options |= {"rpn_post_nms_top_n_test": 40 if is_small else 300, "box_score_thresh": 0.7 if is_small else 0.4}
    options |= {"image_mean": [0.1, 0, -0.1], "image_std": [0.9, 1, 1.1]}
    model = (detection.MaskRCNN if has_masks else detection.FasterRCNN)(backbone, **options)
    if has_masks and is_small:
        model.roi_heads.mask_head = detection.mask_rcnn.MaskRCNNHeads(width, [width] * 2, 1)
        model.roi_heads.mask_predictor = detection.mask_rcnn.MaskRCNNPredictor(width, width, 11)
    return seeded(Regions(model), size, {"head.bbox_pred": 0.05, "predictor.bbox_pred": 0.3, "cls_score": 2.0})


class DcnDetector(nn.Module):  # type: ignore[misc, unused-ignore]
    """A one-stage detector in the manner of FCOS, with deformable layers in its trunk and head, and its own NMS."""

    CLASSES, CANDIDATES, STRIDE = 20, 400, 8

    def __init__(self, width: int) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int, stride: int) -> nn.Module:
            plain = [conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs), nn.ReLU()]
            return nn.Sequential(*plain, Modulated(outputs, 1, 1), nn.BatchNorm2d(outputs), nn.ReLU())

        stem = [conv(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        self.fine, self.coarse = nn.Sequential(*stem, stage(width, 2 * width, 2)), stage(2 * width, 4 * width, 2)
        self.lateral, self.tower = conv(4 * width, 2 * width, 1), stage(2 * width, 2 * width, 1)
        self.classify, self.locate = conv(2 * width, self.CLASSES), conv(2 * width, 4)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fine = self.fine(image)
        features = self.tower(fine + functional.interpolate(self.lateral(self.coarse(fine)), scale_factor=2))
        rows, columns = torch.meshgrid(*(torch.arange(side) for side in features.shape[2:]), indexing="ij")
        centres = torch.stack([columns, rows], -1).flatten(0, 1) + 0.5
        reach = 4 * (0.3 * self.locate(features)[0].flatten(1).T).exp()
        boxes = self.STRIDE * torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1)
        scores, best = (self.classify(features)[0].flatten(1).T.flatten() - 3).sigmoid().topk(self.CANDIDATES)
        confident = scores > 0.4
        scores, best = scores[confident], best[confident]
        boxes, labels = boxes[best // self.CLASSES], best % self.CLASSES
        # Moving each class's boxes apart lets one NMS serve all.
        kept = torchvision.ops.nms(boxes + 1024 * labels[:, None], scores, 0.5)
        return boxes[kept], labels[kept], scores[kept]


def dcn_detector(size: Size, is_small: bool) -> nn.Module:
    return seeded(DcnDetector(8 if is_small else 48), size)


@dataclass(frozen=True)
class Model:
    # Takes the picture's size, and whether to make a thin network for a software driver.
    build: Callable[[Size, bool], nn.Module]
    size: Size = (224, 224)
    small_size: Size = (64, 64)
    outputs: tuple[str, ...] = ("logits",)
    # For the exporter built on torch.export. From 23 on, it writes Attention nodes. None if it cannot trace the model.
    dynamo_opset: int | None = 20


QUERIES, DETECTIONS = ("logits", "boxes"), ("boxes", "labels", "scores")
MODELS = {
    "resnet18": Model(partial(from_torchvision, "resnet18")),
    "vit_s14": Model(partial(from_timm, "vit_small_patch14_dinov2"), small_size=(56, 56), dynamo_opset=23),
    "swin_t": Model(partial(from_torchvision, "swin_t")),
    "convnext_t": Model(partial(from_torchvision, "convnext_tiny")),
    "efficientnet_b0": Model(partial(from_torchvision, "efficientnet_b0")),
    "mobilenet_v3": Model(partial(from_torchvision, "mobilenet_v3_large")),
    "resnet50": Model(partial(from_torchvision, "resnet50")),
    "mobilenet_v2": Model(partial(from_torchvision, "mobilenet_v2")),
    "regnet_y": Model(partial(from_torchvision, "regnet_y_800mf")),
    "deit_tiny": Model(partial(from_timm, "deit_tiny_patch16_224")),
    "detr": Model(detr, (384, 1248), (80, 256), QUERIES),
    "rt_detr": Model(rt_detr, (640, 640), (96, 96), QUERIES),
    # On a level of one row, TorchScript's exporter turns `linspace` into NaN.
    "deformable_detr": Model(deformable_detr, (320, 416), (96, 128), QUERIES),
    "faster_rcnn": Model(partial(rcnn, False), (320, 416), (64, 96), DETECTIONS, None),
    "mask_rcnn": Model(partial(rcnn, True), (320, 416), (64, 96), (*DETECTIONS, "masks"), None),
    "dcn_detector": Model(dcn_detector, (320, 416), (96, 128), DETECTIONS),
}


def size_of(name: str, is_small: bool = False) -> Size:
    return MODELS[name].small_size if is_small else MODELS[name].size


def export(name: str, folder: Path, *, dynamo: bool = False, is_small: bool = False) -> Path:
    """The model's file, whose input is `image`. One that is already in the folder is kept."""
    path = folder / f"{name}{'.small' * is_small}{'.dynamo' * dynamo}.onnx"
    if path.exists():
        return path
    model, size, unfinished = MODELS[name], size_of(name, is_small), path.with_suffix(".part")
    options: dict[str, Any] = {"opset_version": OPSET}
    if dynamo:
        options = {"opset_version": model.dynamo_opset, "external_data": False}
    elif "labels" in model.outputs:
        options["dynamic_axes"] = {output: {0: "detections"} for output in model.outputs}
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(1)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # The exporters talk at length. What they make is checked like everything else.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        network, example = model.build(size, is_small).eval(), torch.from_numpy(picture(size))
        names = {"input_names": ["image"], "output_names": list(model.outputs)}
        torch.onnx.export(network, (example,), unfinished, dynamo=dynamo, **names, **options)
    return unfinished.replace(path)


def difference(got: dict[str, Array], expected: dict[str, Array]) -> float:
    """The largest error, as a share of its output's largest value. Rounding may swap two rows whose scores are nearly
    equal, so each row is paired with the nearest. The pairing must be one to one, and the same for all outputs."""
    forms = [{name: (array.dtype.name, array.shape) for name, array in side.items()} for side in (got, expected)]
    if forms[0] != forms[1]:
        raise BenchmarkError(f"anywarp gives {forms[0]}, and ONNX Runtime {forms[1]}")
    count = len(expected.get("boxes", next(iter(expected.values()))))
    if count == 0:
        return 0.0
    scales = {name: numpy.abs(array).max() if array.dtype.kind == "f" else 1 for name, array in expected.items()}

    def errors(name: str, row: int, others: list[int]) -> Array:
        apart = numpy.abs(got[name][others] - expected[name][row]).reshape(len(others), -1).max(1)
        return numpy.asarray(apart / scales[name])

    free, worst = list(range(count)), []
    for row in range(count):
        distances = numpy.max([errors(name, row, free) for name in expected if name != "masks"], 0)
        nearest = free.pop(int(distances.argmin()))
        worst += [errors(name, row, [nearest])[0] for name in expected]
        if "scores" in expected:
            # Only rows of nearly equal score may have changed places.
            worst.append(errors("scores", row, [row])[0])
    return float(numpy.nan_to_num(worst, nan=numpy.inf).max())


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes NAME.onnx, and an input for it as NAME.in.safetensors.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=MODELS, metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--dynamo", action="store_true", help="use the exporter built on torch.export")
    parser.add_argument("--small", action="store_true", help="small pictures, and thin untrained detectors")
    parser.add_argument("--picture", type=Path, help="the input (default: a generated one)")
    args = parser.parse_args()
    if args.dynamo and (untraceable := [name for name in args.names if not MODELS[name].dynamo_opset]):
        parser.error(f"torch.export cannot trace {', '.join(untraceable)}; leave out --dynamo")
    for name in args.names:
        size = size_of(name, args.small)
        image = photograph(args.picture, size) if args.picture else picture(size, 1)
        print(export(name, args.folder, dynamo=args.dynamo, is_small=args.small), flush=True)
        save_file({"image": image}, args.folder / f"{name}{'.small' * args.small}.in.safetensors")


if __name__ == "__main__":
    main()
