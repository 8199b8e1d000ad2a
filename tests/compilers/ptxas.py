"""Assembles every kernel's PTX with NVIDIA's ptxas, and fails on a stack frame or a spill in a default one.

Usage: ptxas.py DIR PTXAS ARCHITECTURE...   where DIR is from `cargo run --example emit -- ptx DIR`.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Usage:
    file: str
    default: bool
    registers: int
    stack: int
    spills: int


def assemble(ptxas: str, architecture: str, path: Path, default: bool) -> Usage:
    command = [ptxas, "--verbose", "--gpu-name", architecture, "--output-file", os.devnull, str(path)]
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
    folder, ptxas, *architectures = sys.argv[1:]
    index = json.loads(Path(folder, "index.json").read_text())
    failed = False
    for architecture in architectures:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            jobs = [pool.submit(assemble, ptxas, architecture, Path(folder, e["file"]), e["default"]) for e in index]
        usages = [job.result() for job in jobs]
        most = max((usage for usage in usages if usage.default), key=lambda usage: usage.registers)
        print(
            f"{architecture}: {len(usages)} kernels; of the defaults, {most.file} has the most registers, {most.registers}"
        )
        for usage in usages:
            if usage.stack or usage.spills:
                verdict = "FAILED" if usage.default else "not a default"
                print(f"  {verdict}: {usage.file} has {usage.stack} bytes of stack and {usage.spills} of spills")
                failed |= usage.default
    sys.exit(failed)


if __name__ == "__main__":
    main()
