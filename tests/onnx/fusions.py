"""Exports transformers' layers with both of PyTorch's exporters, and checks that anywarp fuses them and is right.

Usage: fusions.py ANYWARP BACKEND...   It needs onnx, onnxscript and safetensors.
"""

import json
import logging
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import onnx
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

TOLERANCE = 2e-5
# Whether to use the exporter that is built on torch.export, and the opset. LayerNormalization came with 17, Gelu with
# 20 and Attention with 23.
EXPORTS = [(False, 14), (False, 20), (True, 18), (True, 23)]
WIDTH, HEADS, TOKENS = 24, 3, 13


class Call(nn.Module):
    """A function of an input and a mask, and of some modules."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x, mask):
        return self.function(x, mask, *self.parts)


def with_heads(mix):
    """Self-attention as timm writes it, around a function of the queries, the keys, the values and the mask."""

    def attend(x, mask, packed):
        q, k, v = packed(x).reshape(-1, TOKENS, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4).unbind(0)
        return mix(q, k, v, mask[:, None, None]).transpose(1, 2).flatten(2)

    return Call(attend, nn.Linear(WIDTH, 3 * WIDTH))


def after_convolution(activation):
    return Call(lambda x, _, conv: activation(conv(x[:, None])), nn.Conv2d(1, 4, 3))


def layers():
    """Each with how many layers of some kinds it must become."""
    attend, one = functional.scaled_dot_product_attention, {"attention": 1, "softmax": 0, "matmul": 0}
    yield "attention", with_heads(lambda q, k, v, _: attend(q, k, v)), one | {"strided": 0, "pointwise": 0}
    yield "attention with a mask", with_heads(lambda q, k, v, mask: attend(q, k, v, ~mask)), one
    yield "causal attention", with_heads(lambda q, k, v, _: attend(q, k, v, is_causal=True)), one
    yield (
        "attention by hand",
        with_heads(lambda q, k, v, mask: (q @ k.transpose(2, 3) / 3 - 1e4 * mask).softmax(-1) @ v),
        one | {"strided": 0},
    )
    yield (
        "attention with masked_fill",
        with_heads(lambda q, k, v, mask: (q @ k.transpose(2, 3) / 3).masked_fill(mask, -1e9).softmax(-1) @ v),
        one | {"strided": 0},
    )
    yield (
        "MultiheadAttention",
        Call(lambda x, mask, layer: layer(x, x, x, mask)[0], nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)),
        one,
    )
    encoder = nn.TransformerEncoderLayer(WIDTH, HEADS, 40, activation="gelu", batch_first=True, norm_first=True)
    yield (
        "TransformerEncoderLayer",
        Call(lambda x, _, layer: layer(x), encoder),
        one | {"layer_norm": 2, "linear": 4, "reduce": 0, "moments": 0},
    )
    for activation in [nn.GELU(), nn.SiLU(), nn.ReLU6(), nn.Hardswish(), nn.Hardsigmoid()]:
        yield str(activation), after_convolution(activation), {"conv": 1, "pointwise": 0}


def check(anywarp, backend, folder, expected, counts):
    """Says what is wrong, if anything is."""
    words = [anywarp, "run", "model.onnx", "-i", "in.safetensors", "-o", "out.safetensors", "--profile", "--json"]
    ran = subprocess.run([*words, "--backend", backend], cwd=folder, check=True, stdout=subprocess.PIPE)
    found = Counter()
    for layer in json.loads(ran.stdout)["profile"]["layers"]:
        found[layer["op"]] += layer["calls"]
    error = (load_file(folder / "out.safetensors")["out"] - expected).abs().max() / expected.abs().max()
    if not error <= TOLERANCE:
        return f"is off by {error:.1e} of the largest value"
    return None if all(found[op] == count for op, count in counts.items()) else f"became {dict(found)}"


def main():
    anywarp, backends, failed = Path(sys.argv[1]).resolve(), sys.argv[2:], False
    warnings.simplefilter("ignore")
    logging.disable()
    torch.manual_seed(0)
    inputs = {"x": 2 * torch.randn(2, TOKENS, WIDTH), "mask": torch.arange(TOKENS) >= torch.tensor([[9], [12]])}
    for name, module, counts in layers():
        for parameter in module.eval().parameters():
            nn.init.normal_(parameter, std=0.3)
        expected = module(**inputs).detach()
        for dynamo, opset in EXPORTS:
            with tempfile.TemporaryDirectory() as text:
                folder = Path(text)
                options = {"input_names": list(inputs), "output_names": ["out"], "dynamo": dynamo, "verbose": False}
                torch.onnx.export(module, (*inputs.values(),), folder / "model.onnx", opset_version=opset, **options)
                taken = [given.name for given in onnx.load(folder / "model.onnx").graph.input]
                save_file({key: inputs[key] for key in taken}, folder / "in.safetensors")
                for backend in backends:
                    fault = check(anywarp, backend, folder, expected, counts)
                    print(f"{name}, dynamo={dynamo}, opset {opset}, on {backend}: {fault or 'ok'}", flush=True)
                    failed |= fault is not None
    sys.exit(failed)


main()
