"""Times anywarp beside its peers, and prints Markdown tables. Progress goes to standard error.

Each of a peer's formulations gets anywarp's inputs and must match its output. The fastest then takes turns with
anywarp, and the ratio is the median over the rounds. All times are from host memory to host memory, in f32.

Exits 1 if a target is missed, and 2 if something fails or a result differs.
"""

import argparse
import os
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from subprocess import CalledProcessError

import cv2
import ncnn
import onnxruntime
import psutil
import torch
import torchvision
import wgpu

import extensions
import footprint
import ordinary
import ours
import steps
import timing
import training
from cases import CASES, ROWS
from networks import NETWORKS
from problem import BenchmarkError
from report import Table, figure
from with_wgsl import sole_device

SECTIONS = [*ROWS, "vision", "memory", "load", "training", "plain", "plain-training", "steps", "step-memory", "calls"]
LOAD_SECONDS = 2
LIBRARIES = {
    "PyTorch": torch,
    "torchvision": torchvision,
    "ONNX Runtime": onnxruntime,
    "ncnn": ncnn,
    "OpenCV": cv2,
    "wgpu-py": wgpu,
}


def speed(anywarp: ours.Anywarp, backend: str, cases: list[str], rounds: int) -> Table:
    columns = ["anywarp, ms", "Peer", "Peer, ms", "Peer / anywarp", "Range"]
    table = Table("CPU" if backend == "cpu" else "Vulkan, transfers included", columns)
    for case in cases:
        rows = [row for row in ROWS[backend] if row.case == case]
        if not rows:
            continue
        with anywarp.serve(case, backend) as served:
            problem = served.problem
            if backend == "vulkan":
                sole_device(problem.device)
            table.note = ", ".join(filter(None, [problem.device, served.driver])) + "."
            peers = [timing.fastest(row.peer, row.formulations(problem), problem, row.tolerance) for row in rows]
            our_times, *their_times = timing.interleave([served.side, *(side for _, side in peers)], rounds)
        for row, (name, _), times in zip(rows, peers, their_times, strict=True):
            table.compare(case, f"{row.peer}: {name}", our_times, times, target=row.target)
            print(table.lines[-1], file=sys.stderr)
        # Frees the networks before the next are made.
        del peers
    return table


def memory(anywarp: ours.Anywarp, cases: list[str]) -> Table:
    note = "Peak resident memory of a fresh process that loads the weights and computes one flow on the CPU."
    table = Table("Memory", ["anywarp, MB", "PyTorch, MB", "PyTorch / anywarp"], note)
    for case in filter(NETWORKS.__contains__, cases):
        own, theirs = footprint.memory(anywarp, case)
        table.add(case, [figure(own), figure(theirs), f"{theirs / own:.2f}"], "over 1", own < theirs)
    return table


def load(anywarp: ours.Anywarp, cases: list[str], rounds: int) -> Table:
    note = "From process start to exit on the CPU, with the checkpoint in the file cache."
    table = Table("Loading", ["`anywarp flow`, s", "Steady run, s", "Difference, s"], note)
    if "flownet2" in cases:
        seconds = footprint.load_time(anywarp, "flownet2", rounds)
        table.add("flownet2", [f"{each:.2f}" for each in seconds], f"under {LOAD_SECONDS}", seconds[2] < LOAD_SECONDS)
    return table


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def options() -> argparse.Namespace:
    cores = psutil.cpu_count(logical=False) or 1
    if sys.platform == "linux":
        cores = min(cores, len(os.sched_getaffinity(0)))
    parser = argparse.ArgumentParser("peers", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--section", nargs="+", action="extend", choices=SECTIONS, help="the tables to make (default: all)")
    add("--case", nargs="+", action="extend", choices=CASES, metavar="CASE", help=f"{', '.join(CASES)} (default: all)")
    add("--rounds", type=positive, default=5, help="turns for each side (default: 5)")
    add("--threads", type=positive, default=cores, help="for every side and for lavapipe (default: physical cores)")
    add("--allow", nargs="+", default=[], metavar="SECTION:CASE", help="misses to report without failing")
    add("--exports", type=Path, metavar="FOLDER", help="keeps the models of the section `vision` for the next run")
    add("--serve", type=Path, metavar="PATH", help="a built benches/serve.rs; with --anywarp, cargo is not run")
    add("--anywarp", type=Path, metavar="PATH", help="a built anywarp command")
    return parser.parse_args()


def main(args: argparse.Namespace) -> int:
    built = {} if args.anywarp and args.serve else ours.build()
    command, server = ((getattr(args, name) or built[name]).resolve() for name in ("anywarp", "serve"))
    os.environ["LP_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(args.threads)
    torch.set_num_threads(args.threads)
    cv2.setNumThreads(args.threads)
    timing.keep_freed_memory()
    # Tracing and exporting warn at length about constants. What they make is checked like everything else.
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    warnings.filterwarnings("ignore", module="torch")

    versions = ", ".join(f"{name} {module.__version__}" for name, module in LIBRARIES.items())
    print(f"Threads: {args.threads}. Rounds: {args.rounds}. {versions}.", flush=True)
    cases, tables = [case for case in CASES if case in (args.case or CASES)], {}
    with tempfile.TemporaryDirectory(prefix="anywarp-peers-") as folder:
        anywarp = ours.Anywarp(command, server, args.threads, Path(folder))
        for section in args.section or SECTIONS:
            match section:
                case "vision":
                    table = ordinary.times(anywarp, cases, args.rounds, args.exports or anywarp.folder)
                case "memory":
                    table = memory(anywarp, cases)
                case "load":
                    table = load(anywarp, cases, args.rounds)
                case "training":
                    table = training.gradients(cases, args.rounds)
                case "plain" | "plain-training":
                    table = extensions.times(cases, args.rounds, section != "plain")
                case "steps":
                    table = steps.times(cases, args.rounds)
                case "step-memory":
                    table = steps.memory(cases, args.threads)
                case "calls":
                    table = training.overhead(args.rounds)
                case backend:
                    table = speed(anywarp, backend, cases, args.rounds)
            if table.lines:
                print(table, flush=True)
                tables[section] = table
    if not tables:
        raise BenchmarkError("the chosen sections have none of the chosen cases")
    missed = [f"{section}:{case}" for section, table in tables.items() for case in table.missed]
    if missed:
        print(f"missed: {', '.join(missed)}", file=sys.stderr)
    return int(bool(set(missed) - set(args.allow)))


if __name__ == "__main__":
    try:
        sys.exit(main(options()))
    except (BenchmarkError, CalledProcessError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
    except Exception:  # noqa: BLE001 (Python's own status, 1, would read as a missed target.)
        traceback.print_exc()
    sys.exit(2)
