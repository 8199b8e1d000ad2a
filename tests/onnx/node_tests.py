"""Runs ONNX's own node tests for every operator that anywarp lists. Each must pass or be refused with a reason.

Usage: node_tests.py ANYWARP BACKEND... [--only PATTERN]   It needs the packages onnx and safetensors.

A case runs as it is written, with all inputs but the first as constants, and on the CPU also with all of them as
constants. Those take different paths: kernels with computed weights, with packed ones, and folding. The `_expanded`
cases only chain operators that have cases of their own, so they leave out the second form.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import onnx
from onnx.backend.test.case.node import collect_testcases
from safetensors.numpy import load_file, save_file

TABLE = Path(__file__).parents[2] / "docs/onnx-operators.md"
LISTED = set(re.findall(r"^\| `(\w+)`", TABLE.read_text(), re.MULTILINE))
STORABLE = {"float16", "float32", "float64", "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}
# The fewest cases that must pass as they are written.
LEAST = 1450
ALL_INPUTS = 99


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else numpy.asarray(value)


def prepare(case, inputs, constants_from):
    """The model, and the inputs that it still has."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    # Old cases name the opset that brought their operator, which opset 11 may still have unchanged.
    for opset in (opset for opset in model.opset_import if opset.domain == "" and opset.version < 11):
        if all(onnx.defs.get_schema(node.op_type, 11).since_version <= opset.version for node in model.graph.node):
            opset.version = 11
    named = [(info.name, value) for info, value in zip(model.graph.input, inputs, strict=True)]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in named[constants_from:])
    widened = {name: v if v.dtype.name in STORABLE else v.astype(numpy.float32) for name, v in named[:constants_from]}
    return model, {name: value.copy(order="C") for name, value in widened.items()}


def run(anywarp, backend, case, constants_from):
    """Gives `passed`, `refused` or `WRONG`, and why."""
    inputs, expected = ([as_array(value) for value in values] for values in case.data_sets[0])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, given = prepare(case, inputs, constants_from)
        onnx.save(model, folder / "model.onnx")
        save_file(given, folder / "in.safetensors")
        words = [anywarp, "run", "model.onnx", "-i", "in.safetensors", "-o", "out.safetensors", "--backend", backend]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False, timeout=300)
        said = " ".join(line for line in done.stderr.splitlines() if "XDG_RUNTIME_DIR" not in line)
        if done.returncode != 0:
            is_refusal = done.returncode == 1 and not re.search("GPU failed|stand-in driver|self-check|shader", said)
            return "refused" if is_refusal else "WRONG", said
        outputs = load_file(folder / "out.safetensors")
    for info, want in zip(model.graph.output, expected, strict=True):
        got, is_whole = outputs[info.name], want.dtype.kind in "iub"
        # Narrow floats are rounded once here, and after every step in the reference.
        rtol = {"float16": 4e-3, "bfloat16": 3e-2}.get(want.dtype.name, case.rtol)
        # The cases' own absolute tolerance, 1e-7, is below one rounding of a sum of terms near 1.
        close = numpy.array_equal if is_whole else lambda a, b, r=rtol: numpy.allclose(a, b, r, 2e-6, equal_nan=True)
        if got.shape != want.shape or not close(got, want if is_whole else want.astype(numpy.float32)):
            return "WRONG", f"{info.name} is {got.shape} {got.ravel()[:24]}, not {want.shape} {want.ravel()[:24]}"
    return "passed", ""


def is_ours(case):
    graph = case.model.graph
    types = {onnx.TensorProto.STRING, onnx.TensorProto.UNDEFINED}
    is_tensors = all(info.type.tensor_type.elem_type not in types for info in [*graph.input, *graph.output])
    return is_tensors and all(node.op_type in LISTED and node.domain == "" for node in graph.node)


def forms(case, backend):
    """From which input on the inputs are constants, in each run of a case."""
    others = [1] * ("_expanded" not in case.name) + [0] * (backend == "cpu")
    return [ALL_INPUTS, *(first for first in others if first < len(case.model.graph.input))]


def keeps_its_opset(case):
    return all(opset.version >= 11 for opset in case.model.opset_import if opset.domain == "")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("anywarp", type=os.path.abspath)
    parser.add_argument("backends", nargs="+")
    parser.add_argument("--only", default="", help="a regular expression that the cases' names must contain")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    anywarp, every, failed = arguments.anywarp, collect_testcases(None), False
    cases = [case for case in every if is_ours(case) and re.search(arguments.only, case.name)]
    tested = {node.op_type for case in cases for node in case.model.graph.node}
    for backend in arguments.backends:
        runs = [(case, first) for case in cases for first in forms(case, backend)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = list(pool.map(lambda one, backend=backend: run(anywarp, backend, *one), runs))
        reasons, passing, as_written = defaultdict(set), set(), 0
        for (case, constants_from), (verdict, why) in zip(runs, results, strict=True):
            if verdict == "WRONG":
                print(f"WRONG on {backend}: {case.name}, with constants from input {constants_from}: {why}")
            elif verdict == "refused":
                reason = re.sub(r'"[^"]*"|\[[^]]*\]|-?\d+', "_", why.split(" help:")[0].rsplit(": ", 1)[-1])
                reasons[reason.strip()].add(case.name)
            else:
                as_written += constants_from == ALL_INPUTS and keeps_its_opset(case)
                passing.update(node.op_type for node in case.model.graph.node)
        for reason, names in sorted(reasons.items()):
            print(f"  refused {len(names)}, such as {min(names)}: {reason}")
        tally = Counter(verdict for verdict, _ in results)
        print(f"{backend}: {len(cases)} cases of onnx {onnx.__version__} in {len(runs)} runs: {dict(tally)}")
        print(f"{backend}: {as_written} of {len(cases if arguments.only else every)} cases pass as written")
        is_short = as_written < (1 if arguments.only else LEAST)
        if is_short:
            print(f"too few cases pass: a whole run needs {LEAST}")
        untested = set() if arguments.only else tested - passing
        if untested:
            print(f"no case passes for {sorted(untested)}")
        failed |= bool(tally["WRONG"] or untested or is_short)
    sys.exit(failed)


main()
