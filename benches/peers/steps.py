"""Whole training steps on the CPU, beside eager mode and Inductor."""

import sys
from pathlib import Path

import torch

import footprint
import timing
from problem import check
from report import Table, figure
from trained import NETWORKS, stepper

TARGETS = {"pix2pixhd": 1.3, "flownet2c": 1.3, "dcn-resnet50": 3}
MOST_MEMORY = 1.2
TOLERANCE = 1e-3


def times(cases: list[str], rounds: int) -> Table:
    note = "Forward, backward and fused Adam."
    table = Table("Training steps", ["anywarp, ms", "Peer", "Peer, ms", "Peer / anywarp", "Range"], note)
    for case in filter(NETWORKS.__contains__, cases):
        ours, peers = stepper(case, "anywarp"), {}
        losses = torch.stack([ours(), ours()]).numpy()
        for name in ("eager", "Inductor"):
            step = stepper(case, name)
            check(f"{case}: {name}", torch.stack([step(), step()]), losses, TOLERANCE)
            peers[name] = timing.side_of(step)
        own, *others = timing.interleave([timing.side_of(ours), *peers.values()], rounds)
        name, best = min(zip(peers, others, strict=True), key=lambda pair: sum(pair[1]))
        table.compare(case, f"PyTorch: {name}", own, best, target=TARGETS[case])
        print(table.lines[-1], file=sys.stderr)
        del ours, peers, step
        torch.compiler.reset()
    return table


def memory(cases: list[str], threads: int) -> Table:
    note = "Peak resident memory of a fresh process that takes three steps."
    table = Table("Memory in training", ["anywarp, MB", "Eager mode, MB", "anywarp / eager"], note)
    for case in filter(NETWORKS.__contains__, cases):
        script = Path(__file__).with_name("trained.py")
        own, eager = (
            footprint.measure(sys.executable, script, case, side, threads)[1] for side in ("anywarp", "eager")
        )
        table.add(
            case, [figure(own), figure(eager), f"{own / eager:.2f}"], f"under {MOST_MEMORY}", own <= MOST_MEMORY * eager
        )
    return table
