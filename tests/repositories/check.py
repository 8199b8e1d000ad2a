"""Holds one network, as the launcher compiles it, to a copy in eager mode, and prints its row for docs/training.md.

Usage: CHECKOUTS=DIR python -m anywarp.launch --accelerate always check.py NAME   where NAME is in networks.py.
"""

import contextlib
import copy
import sys
import time

import networks
import numpy
import torch

from anywarp.torch._compile.explain import measured

STEPS = 20


def results(net, call, is_trained):
    """With the usage of the last step, and the seconds of the first."""
    optimiser, found, seconds = torch.optim.SGD(net.parameters(), 1e-3), [], []
    for step in range(STEPS if is_trained else 2):
        torch.manual_seed(step)
        numpy.random.seed(step)
        optimiser.zero_grad()
        start = time.perf_counter()
        with measured() as usage, torch.set_grad_enabled(is_trained):
            found.append(call(net))
            if is_trained:
                found[-1].backward()
        seconds.append(time.perf_counter() - start)
        if is_trained:
            torch.nn.utils.clip_grad_norm_(net.parameters(), 5.0)
            optimiser.step()
    return torch.stack(found).detach(), usage, seconds


def main(name):
    make = getattr(networks, name)
    is_trained = make in networks.TRAINED
    torch.manual_seed(0)
    with contextlib.redirect_stdout(None):
        net, call = make()
    net.train(is_trained)
    want, _, eager_seconds = results(copy.deepcopy(net).cpu(), call, is_trained)
    # Training can magnify rounding, so the yardstick is eager mode with weights that differ in their last digits.
    nudged = copy.deepcopy(net).cpu()
    for weight in nudged.parameters():
        weight.data.mul_(1 + 1e-6 * torch.randn_like(weight))
    drifted = results(nudged, call, is_trained)[0]
    got, usage, seconds = results(net.cuda(), call, is_trained)
    error, drift = (((each - want).abs() / (want if is_trained else want.abs().max())).max() for each in (got, drifted))
    if is_trained:
        print(f"losses from {want[0]:.4g} to {want[-1]:.4g}; the first differs by {abs(got[0] / want[0] - 1):.0e}")
    for (operation, reason), flops in usage.in_torch.most_common(4):
        print(f"{flops / 1e6:10.1f} MFLOP  {operation}: {reason}")
    print(f"a step takes {seconds[-1]:.2f} s, and {eager_seconds[-1]:.2f} s in eager mode")
    print(f"| {name} | {usage.share():.1%} | {usage.pieces} | {error:.0e} | {drift:.0e} | {seconds[0]:.0f} s |")
    return usage.share() < (0.95 if is_trained else 0.9) or not error < max(1e-4, 5 * drift)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
