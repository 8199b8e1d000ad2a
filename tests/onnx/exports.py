"""Exports well-known networks from PyTorch, and holds anywarp's outputs against PyTorch's.

Usage: exports.py ANYWARP BACKEND...   It needs torchvision, onnx, safetensors and timm, and downloads one model.
"""

import copy
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import timm
import torch
import torchvision
from safetensors.torch import load_file, save_file
from torch import nn

TOLERANCE = 1e-4


def untrained(network, side):
    """Measures the batch norms' statistics, so that activations stay near 1 as a trained network's do."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    network.train()(torch.randn(4, 3, side, side))
    return network


def networks():
    """Each with its image's side and an opset."""
    models = torchvision.models
    yield "inception_v3", untrained(models.inception_v3(init_weights=False, transform_input=True), 299), 299, 19
    yield "resnet18.a1_in1k", timm.create_model("resnet18.a1_in1k", pretrained=True), 224, 11
    yield "mobilenet_v3_small", untrained(models.mobilenet_v3_small(), 128), 128, 14
    yield "shufflenet_v2", untrained(models.shufflenet_v2_x0_5(), 96), 96, 13
    yield "lraspp", untrained(models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), 96), 96, 16
    yield "convnext_atto", timm.create_model("convnext_atto", ls_init_value=1.0), 64, 20
    yield "vit_tiny", timm.create_model("vit_tiny_patch16_224", img_size=64, depth=3), 64, 14
    yield "swin", models.SwinTransformer([4, 4], 24, [2, 2], [2, 4], [4, 4]), 56, 17


@torch.no_grad()
def main():
    anywarp, backends, failed = Path(sys.argv[1]).resolve(), sys.argv[2:], False
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    for name, network, side, opset in networks():
        image = torch.randn(1, 3, side, side)
        # In float32, PyTorch's own rounding would take a third of the tolerance in Inception.
        expected = copy.deepcopy(network.eval()).double()(image.double())
        expected = expected["out"] if isinstance(expected, dict) else expected
        with tempfile.TemporaryDirectory() as folder:
            model, given, got = (f"{folder}/{file}" for file in ("model.onnx", "in.safetensors", "out.safetensors"))
            names = {"input_names": ["image"], "output_names": ["out"]}
            torch.onnx.export(network, (image,), model, opset_version=opset, dynamo=False, **names)
            save_file({"image": image}, given)
            for backend in backends:
                words = [anywarp, "run", model, "-i", given, "-o", got, "--backend", backend]
                subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
                error = (load_file(got)["out"] - expected).abs().max() / expected.abs().max()
                print(f"{name} on {backend}: off by {error:.1e} of the largest value", flush=True)
                failed |= not error <= TOLERANCE
    sys.exit(failed)


main()
