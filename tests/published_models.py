"""Holds a network to its publisher's code, with seeded weights in the files that this code writes.

python tests/published_models.py PATH/TO/anywarp PROJECT PATH/TO/CHECKOUT [--backend NAME...] [--write]

PROJECT is neuflow (neufieldrobotics/NeuFlow_v2), sea-raft (princeton-vl/SEA-RAFT), sniklaus (sniklaus/pytorch-pwc) or
mmflow (open-mmlab/mmflow, which needs mmcv 1 without its compiled operators). It needs torch, OpenCV, scipy,
matplotlib and huggingface_hub, and no GPU. `--write` stores samples of the publisher's flow for `cargo test`.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import cv2
import numpy
import torch
from torch.nn import functional

LIMIT = 2e-3
SAMPLES = Path(__file__).parent / "checkpoints/published.json"
# No side is a multiple of 8, and the smaller is the least that RAFT's own code takes.
WIDTH, HEIGHT = 149, 123


def signed(name, count):
    """anywarp's `Random::named`."""
    state = 0xCBF29CE484222325
    for byte in name.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    mixed = numpy.uint64(state) + numpy.arange(1, count + 1, dtype="u8") * numpy.uint64(0x9E3779B97F4A7C15)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        mixed = (mixed ^ mixed >> numpy.uint64(shift)) * numpy.uint64(factor)
    return (mixed >> numpy.uint64(40)) / 2**23 - 1


def seed(network, gain):
    """As `tests/checkpoints/published.rs` does. Of a tensor's two names, the later one counts."""
    for key, tensor in network.state_dict().items():
        if tensor.dim() > 1:
            centre, reach = 0, gain * math.sqrt(3 / tensor[0].numel())
            # A transposed convolution to two channels.
            reach = gain * math.sqrt(3 / tensor[:, 0].numel()) if tensor.shape[1:] == (2, 4, 4) else reach
        else:
            centre, reach = (1, 0.3) if key.endswith(("weight", "var", "gamma")) else (0, 0.1)
        if tensor.is_floating_point():
            tensor.copy_(torch.from_numpy(centre + reach * signed(key, tensor.numel())).view_as(tensor))
    return network.eval()


def frames():
    """RGB, and unlike in each channel."""
    y, x, channel = numpy.indices((HEIGHT, WIDTH, 3))
    for time in (0, 1):
        u, v = x + 3 * time, y + time
        yield ((u * u // 16 + u * v // (8 + 5 * channel) + 3 * v) % (90 + 60 * channel) + 30 * time).astype("u1")


def tensors():
    return [torch.tensor(frame).permute(2, 0, 1)[None].float() for frame in frames()]


def correlation(first, second):
    """The sums over the channels, which both projects' CUDA kernels give with x varying fastest."""
    windows = functional.unfold(second, 9, padding=4).view(1, -1, 81, *first.shape[2:])
    return (first[:, :, None] * windows).sum(1)


def neuflow(checkout, folder):
    from data_utils.frame_utils import InputPadder
    from NeuFlow.neuflow import NeuFlow

    network, gain = NeuFlow(), 1.2
    seed(network, gain).save_pretrained(folder)
    torch.save({"model": network.state_dict()}, folder / "weights.pth")
    # As its evaluation does.
    padder = InputPadder((HEIGHT, WIDTH), padding_factor=16)
    for file, arguments in [("model.safetensors", {}), ("weights.pth", {"iters_s8": 3})]:
        first, second = padder.pad(*tensors())
        network.init_bhwd(1, *first.shape[2:], "cpu", amp=False)
        flow = padder.unpad(network(first, second, **arguments)[-1])[0]
        yield "NeuFlow v2", gain, folder / file, arguments.get("iters_s8"), flow.permute(1, 2, 0).numpy()


def sea_raft(checkout, folder):
    sys.path.append(str(checkout / "core"))
    from raft import RAFT

    for size, file in [("S", "weights.pth"), ("M", "model.safetensors"), ("L", "weights.pth")]:
        settings, gain = (
            argparse.Namespace(**json.loads((checkout / f"config/eval/sintel-{size}.json").read_text())),
            0.9,
        )
        # It would download ImageNet's weights.
        with mock.patch("extractor.ResNetFPN._init_weights"):
            network = seed(RAFT(settings), gain)
        network.save_pretrained(folder)
        torch.save(network.state_dict(), folder / "weights.pth")
        flow = network(*tensors(), iters=settings.iters, test_mode=True)["flow"][-1][0]
        name, iterations = ("SEA-RAFT M", settings.iters) if size == "L" else (f"SEA-RAFT {size}", None)
        yield name, gain, folder / file, iterations, flow.permute(1, 2, 0).numpy()


def sniklaus(checkout, folder):
    kernel = types.SimpleNamespace(
        FunctionCorrelation=lambda tenOne, tenTwo: correlation(tenOne, tenTwo) / tenOne.shape[1]
    )
    script, gain = {"__name__": "run"}, 1.2
    with (
        mock.patch.dict(sys.modules, correlation=kernel),
        mock.patch.object(sys, "argv", ["run"]),
        mock.patch("torch.hub.load_state_dict_from_url", return_value={}),
        mock.patch("torch.nn.Module.load_state_dict"),
        mock.patch("torch.Tensor.cuda", lambda self: self),
    ):
        # Without its assertions, which allow only one size.
        exec(compile((checkout / "run.py").read_text(), "run.py", "exec", optimize=1), script)  # noqa: S102
        network = script["netNetwork"] = seed(script["Network"](), gain)
        flow = script["estimate"](*(frame[0].flip(0) / 255 for frame in tensors()))
    for word in ("module", "net"):
        state = {key.replace("net", word): tensor for key, tensor in network.state_dict().items()}
        torch.save(state, folder / "network-default.pytorch")
        yield "PWC-Net (sniklaus)", gain, folder / "network-default.pytorch", None, flow.permute(1, 2, 0).numpy()


class Correlation(torch.nn.Module):
    kernel_size = 1

    def __init__(self, max_displacement, padding):
        super().__init__()
        assert (max_displacement, padding) == (4, 0)

    def forward(self, first, second):
        return correlation(first, second)


def mmflow(checkout, folder):
    sys.modules["mmcv.ops"] = types.SimpleNamespace(Correlation=Correlation, DeformConv2d=None)
    from mmcv.runner import save_checkpoint
    from mmflow.apis import inference_model, init_model

    for name, config, gain in [
        ("RAFT large (mmflow)", "raft/raft_8x2_100k_mixed_368x768", 0.7),
        ("RAFT large (mmflow)", "raft/raft_8x2_100k_flyingchairs_368x496", 0.7),
        ("PWC-Net (mmflow)", "pwcnet/pwcnet_ft_4x1_300k_sintel_384x768", 1.0),
    ]:
        network = seed(init_model(str(checkout / f"configs/{config}.py"), device="cpu"), gain)
        # Its formatter needs an old yapf, and changes only white space.
        with mock.patch("mmcv.utils.config.FormatCode", lambda text, **_: (text, None)):
            save_checkpoint(network, str(folder / "latest.pth"), meta={"config": network.cfg.pretty_text})
        # As floats, which it does not round after stretching them.
        flow = inference_model(network, *(frame[..., ::-1].astype("f4") for frame in frames()))
        yield name, gain, folder / "latest.pth", None, flow


PROJECTS = {"neuflow": neuflow, "sea-raft": sea_raft, "sniklaus": sniklaus, "mmflow": mmflow}


def check(args, folder):
    paths, samples = [folder / f"{index}.png" for index in (1, 2)], {}
    for path, frame in zip(paths, frames(), strict=True):
        cv2.imwrite(str(path), frame[..., ::-1])
    for name, gain, file, iterations, expected in PROJECTS[args.project](args.checkout, folder):
        grid = [round(float(value), 5) for value in expected[::61, ::74].flat]
        samples.setdefault(name, {"gain": gain, "flow": grid})
        for backend in args.backend:
            flags = ["--weights", file, "--backend", backend, "-o", folder / "flow.npy"]
            flags += ["--iterations", str(iterations)] if iterations else []
            subprocess.run([args.command, "flow", *paths, *flags], check=True)
            error, largest = numpy.abs(numpy.load(folder / "flow.npy") - expected).max(), numpy.abs(expected).max()
            print(f"{name} from {file.name} on {backend}: {error:.1e} px off, in flow of up to {largest:.3g} px")
            yield error
    if args.write:
        stored = json.loads(SAMPLES.read_text()) if SAMPLES.exists() else {}
        rows = (f"{json.dumps(name)}: {json.dumps(row)}" for name, row in sorted((stored | samples).items()))
        SAMPLES.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command")
    parser.add_argument("project", choices=PROJECTS)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--backend", nargs="+", default=["cpu"])
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()
    sys.path.insert(0, str(args.checkout))
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        errors = list(check(args, Path(name)))
    sys.exit(0 if all(error <= LIMIT for error in errors) else f"beyond {LIMIT} px")
