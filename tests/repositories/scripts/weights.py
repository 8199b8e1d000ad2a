"""Saves a repository's network with random weights, in the form that its scripts load.

Usage: python -m anywarp.launch weights.py KIND CHECKOUT FILE   where KIND is a function here.
"""

import argparse
import importlib
import sys
from pathlib import Path
from unittest import mock

import torch


def imported(folder, name):
    sys.path.insert(0, str(folder))
    return importlib.import_module(name)


def vid2vids_flownet2(checkout):
    return {"state_dict": imported(checkout, "models.flownet2_pytorch.models").FlowNet2().state_dict()}


def pwc_net(checkout):
    return imported(checkout / "PyTorch", "models").pwc_dc_net().state_dict()


def run_network(checkout):
    """The `Network` of a `run.py`, whose constructor would download its weights."""
    sys.argv[1:] = []
    with (
        mock.patch("torch.hub.load_state_dict_from_url", return_value={}),
        mock.patch("torch.nn.Module.load_state_dict"),
    ):
        return imported(checkout, "run").Network().state_dict()


def dla34(checkout):
    backbone = imported(checkout / "src/lib", "models.networks.pose_dla_dcn").dla34(pretrained=False)
    backbone.fc = torch.nn.Conv2d(512, 10, 1)
    return backbone.state_dict()


def centernet(checkout):
    net = imported(checkout / "src/lib", "models.model").create_model("dla_34", {"hm": 80, "wh": 2, "reg": 2}, 256)
    # As initialised, the offsets are zero, and the boxes have no size.
    for name, weight in net.named_parameters():
        if "conv_offset_mask" in name:
            torch.nn.init.normal_(weight, std=0.5 if name.endswith("bias") else 0.001)
    torch.nn.init.constant_(net.wh[-1].bias, 6)
    # Without statistics that fit, the heat map is flat, and rounding chooses the boxes.
    for layer in net.modules():
        layer.momentum = 1.0
    net(torch.randn(2, 3, 128, 128))
    net.hm[-1].weight.data *= 4
    return {"epoch": 1, "state_dict": net.state_dict(), "opt": argparse.Namespace(arch="dla_34")}


if __name__ == "__main__":
    kind, checkout, file = sys.argv[1:]
    torch.manual_seed(0)
    torch.save(globals()[kind](Path(checkout)), file)
