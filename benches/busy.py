"""Times the CPU backend beside busy processes: `python benches/busy.py target/release/anywarp [another build ...]`.

Builds and thread counts take turns, so that all meet the same load. Each figure is a median, in milliseconds.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys

CASES = ["raft-small --size 64x48", "raft-small --size 512x224", "builtin", "channelnorm", "correlation-pwc"]


def measure(binary: str, case: str, threads: int, seconds: float) -> float:
    words = [*shlex.split(binary), "bench", "--backend", "cpu", "--no-cache", "--json", "--case", *case.split()]
    done = subprocess.run([*words, f"--threads={threads}", f"--seconds={seconds}"], capture_output=True, check=True)
    return float(json.loads(done.stdout)["devices"][0]["results"][0]["times"]["total"]["median_ms"])


def main() -> None:
    cores = os.cpu_count() or 1
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", nargs="+")
    parser.add_argument("--neighbours", type=int, default=cores + 1, help="busy processes; 0 for a quiet machine")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, cores, 4 * cores])
    parser.add_argument("--cases", nargs="+", default=CASES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5)
    given = parser.parse_args()

    neighbours = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(given.neighbours)]
    try:
        for case in given.cases:
            times: dict[tuple[str, int], list[float]] = {(b, n): [] for b in given.binaries for n in given.threads}
            for _ in range(given.rounds):
                for (binary, threads), own in times.items():
                    own.append(measure(binary, case, threads, given.seconds))
            for binary in given.binaries:
                figures = (f"{n} threads {statistics.median(times[binary, n]):9.3f}" for n in given.threads)
                print(f"{case:26}", *figures, binary, sep="   ", flush=True)
    finally:
        for neighbour in neighbours:
            neighbour.kill()


if __name__ == "__main__":
    main()
