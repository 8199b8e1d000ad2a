"""Assembles every kernel's PTX with NVIDIA's ptxas. It fails if a default one has a stack frame, spills or too many registers.

Usage: ptxas.py DIR PTXAS ARCHITECTURE [NVDISASM]   where DIR is from `cargo run --example emit -- ptx DIR`.
With NVDISASM, it leaves the assembly of the default convolutions beside their PTX, for `loops.py`.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# With more, a core could not hold two workgroups of 256.
MOST_REGISTERS = 128


@dataclass
class Usage:
    file: str
    default: bool
    registers: int
    stack: int
    spills: int


def assemble(ptxas: str, architecture: str, path: Path, default: bool) -> Usage:
    command = [
        ptxas,
        "--verbose",
        "--gpu-name",
        architecture,
        "--output-file",
        str(path.with_suffix(".cubin")),
        str(path),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    report = done.stdout + done.stderr
    # Old architectures draw a warning that they are old. Any other is about our PTX.
    warnings = [line for line in report.splitlines() if "warning" in line and "deprecated" not in line]
    if done.returncode != 0 or warnings:
        raise SystemExit(f"{path.name} for {architecture}:\n{report}")

    def total(pattern: str) -> int:
        found = re.findall(pattern, report)
        if not found:
            raise SystemExit(f"{path.name} for {architecture}: ptxas did not report {pattern}:\n{report}")
        return sum(map(int, found))

    registers, stack = total(r"Used (\d+) registers"), total(r"(\d+) bytes stack frame")
    return Usage(path.name, default, registers, stack, total(r"(\d+) bytes spill"))


def main() -> None:
    folder, (ptxas, architecture, *nvdisasm) = Path(sys.argv[1]), sys.argv[2:]

    def is_served(path: Path) -> bool:
        return int(re.findall(r"\.target sm_(\d+)", path.read_text())[0]) <= int(architecture.removeprefix("sm_"))

    index = [entry for entry in json.loads((folder / "index.json").read_text()) if is_served(folder / entry["file"])]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        usages = list(pool.map(lambda e: assemble(ptxas, architecture, folder / e["file"], e["default"]), index))
    most = max((usage for usage in usages if usage.default), key=lambda usage: usage.registers)
    print(
        f"{architecture}: {len(usages)} kernels; of the defaults, {most.file} has the most registers, {most.registers}"
    )
    failed = False
    for usage in usages:
        if usage.stack or usage.spills or (usage.default and usage.registers > MOST_REGISTERS):
            verdict = "FAILED" if usage.default else "not a default"
            amounts = f"{usage.registers} registers, {usage.stack} bytes of stack and {usage.spills} of spills"
            print(f"  {verdict}: {usage.file} has {amounts}")
            failed |= usage.default
        if nvdisasm and usage.default and usage.file.startswith(("conv_tiled", "conv_matrices")):
            path = folder / usage.file
            path.with_suffix(".lst").write_bytes(subprocess.check_output([*nvdisasm, "-c", path.with_suffix(".cubin")]))
    sys.exit(failed)


if __name__ == "__main__":
    main()
