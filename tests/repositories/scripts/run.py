"""Runs well-known repositories' own scripts through the launcher, unedited, on generated files and random weights.

Usage: python run.py CHECKOUTS [NAME...]

CHECKOUTS is a folder with clones of the repositories in `cases.py`, and the names choose among them. Each runs with
`--accelerate never` and with `always`, and the two results are compared. Nothing is downloaded, and the clones are only read.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
from cases import CASES
from workplace import Workplace

# Of the result's largest value. For pictures, that allows two levels of grey.
TOLERANCE = 1e-2


def check(checkout: Path) -> bool:
    prepare, infer = CASES[checkout.name]
    results, seconds = [], []
    with tempfile.TemporaryDirectory() as folder:
        for accelerate in ("never", "always"):
            start, place = time.perf_counter(), Workplace(checkout, Path(folder), accelerate)
            prepare(place)
            results.append(infer(place).astype(float))
            seconds.append(time.perf_counter() - start)
        # Training differs from run to run, so the comparison is of one set of weights.
        want, got = infer(Workplace(checkout, Path(folder), "never")).astype(float), results[1]
    difference = numpy.abs(got - want).max() / numpy.abs(want).max()
    commit = subprocess.check_output(["git", "-C", checkout, "rev-parse", "--short=7", "HEAD"], text=True).strip()
    print(f"| {checkout.name} | {commit} | {difference:.0e} | {seconds[0]:.0f} s | {seconds[1]:.0f} s |", flush=True)
    return all(numpy.isfinite(each).all() and each.std() > 0 for each in results) and difference < TOLERANCE


def main(arguments: list[str]) -> int:
    if not arguments or set(arguments[1:]) - set(CASES):
        sys.exit(f"{__doc__}\nThe names are {', '.join(CASES)}.")
    failed = []
    for name in arguments[1:] or CASES:
        try:
            if not check(Path(arguments[0], name).resolve(strict=True)):
                failed.append(name)
        except (OSError, AssertionError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            failed.append(name)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
