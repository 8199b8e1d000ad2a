"""Prints the share of fused multiply-adds in the main loop of each default convolution tile, and fails if it is too low.

Usage: loops.py DIR ARCHITECTURE   where `registers.rs` or `ptxas.py` has left each shader's assembly in DIR.
"""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Syntax:
    """How a vendor's listing is read. The last three patterns match an instruction."""

    instruction: str
    barrier: str
    counted: str
    fma: str


AMD = Syntax(r"\t([a-z][^;]*)", "s_barrier", "v_", r"v_fmac?_f32")
NVIDIA = Syntax(r"\s+/\*\w+\*/\s+(?:@\S+ )?([^;]*);", "BAR", "", "FFMA")

# Of vector instructions on AMD, which issues the others beside them, and of all instructions on NVIDIA.
LEAST = {"navi21": 0.80, "sm_86": 0.75}
# The tiles that are held to it. Narrower ones do less arithmetic for each sample that they fetch.
GATED = ("tiled-64x64", "tiled-96x64")
PLAIN = {"BY_QUADS": 1, "RAGGED": 0, "PHASES_X": 1, "PHASES_Y": 1, "RESETS": 0, "UPDATES": 0}


def main_loop(listing: str, syntax: Syntax) -> list[str]:
    """The instructions of the shortest loop that has a barrier, on all of its paths."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    loops = []
    for line in listing.splitlines():
        if label := re.fullmatch(r"(\S+):", line.strip()):
            labels[label[1]] = len(instructions)
        elif found := re.match(syntax.instruction, line):
            instructions.append(found[1].strip())
            loops += [instructions[labels[word] :] for word in re.findall(r"[.\w]+", found[1]) if word in labels]
    return min((loop for loop in loops if any(re.match(syntax.barrier, one) for one in loop)), key=len)


def main() -> None:
    folder, architecture = Path(sys.argv[1]), sys.argv[2]
    syntax, shares = NVIDIA if architecture.startswith("sm_") else AMD, {}
    for shader in json.loads((folder / "index.json").read_text()):
        (source, tile, *_), constants = shader["file"].split("."), shader["constants"]
        if not shader["default"] or not PLAIN.items() <= constants.items():
            continue
        listing = (folder / shader["file"]).with_suffix(".lst")
        if source == "conv_matrices" and "HMMA" not in listing.read_text():
            raise SystemExit(f"FAILED: {shader['file']} does not use the tensor cores")
        if source != "conv_tiled" or "NARROWS" in constants:
            continue
        if (kernel := f"{constants['KERNEL_H']}x{constants['KERNEL_W']}") in ("1x1", "3x3"):
            loop = main_loop(listing.read_text(), syntax)
            fmas, counted = (sum(bool(re.match(kind, one)) for one in loop) for kind in (syntax.fma, syntax.counted))
            shares[tile, kernel] = fmas / counted
    for (tile, kernel), share in sorted(shares.items()):
        print(f"{architecture}: {share:.1%} of the loop is FMAs in {tile}, {kernel}")
    least = LEAST.get(architecture, 0)
    low = [f"{tile}, {kernel}" for tile in GATED for kernel in ("1x1", "3x3") if shares[tile, kernel] < least]
    if low:
        raise SystemExit(f"FAILED: below {least:.0%} in {'; '.join(low)}")


if __name__ == "__main__":
    main()
