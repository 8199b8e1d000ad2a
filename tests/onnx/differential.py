"""Runs seeded random graphs of many nodes, and holds every output against ONNX Runtime's.

It needs onnx, onnxruntime and safetensors. Only operators in docs/onnx-operators.md are drawn, so a refusal fails too.
A failing graph is shrunk, and saved with its inputs and the expected outputs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import onnx
from graphs import TOLERANCE, Graph, Rejected, Unlisted, mismatch
from motifs import MOTIFS, outputs_of
from safetensors.numpy import load_file, save_file

# With so many graphs, a motif that never appears is broken.
ENOUGH_FOR_ALL = 100
MOST_SHRUNK = 5


def draw(seed):
    """The graph, the motifs in it, and those that need an operator that is not listed."""
    g, drawn, unlisted = Graph(seed), Counter(), set()
    size = g.one_of(15, 40, 40, 80)
    # Half of the graphs have only a few kinds of motif, which then meet each other often.
    motifs = list(MOTIFS) if g.chance(0.5) else g.random.sample(list(MOTIFS), 8)
    for _ in range(4 * size):
        [motif] = g.random.choices(motifs, [MOTIFS[each] for each in motifs])
        try:
            g.results.append(motif(g))
            drawn[motif.__name__] += 1
        except Unlisted:
            unlisted.add(motif.__name__)
        except Rejected:
            pass
        if len(g.nodes) >= size:
            break
    return g, drawn, unlisted


def save(g, outputs, cuts, folder):
    model, inputs = g.extract(outputs, cuts)
    onnx.save(model, folder / "model.onnx")
    save_file(inputs, folder / "in.safetensors")
    return model


def fault(anywarp, backend, g, outputs, cuts=frozenset()):
    """What is wrong with anywarp's run of the graph, if anything."""
    with tempfile.TemporaryDirectory() as name:
        save(g, outputs, cuts, Path(name))
        words = [anywarp, "run", "model.onnx", "-i", "in.safetensors", "-o", "out.safetensors", "--backend", backend]
        try:
            done = subprocess.run(words, cwd=name, capture_output=True, text=True, check=False, timeout=300)
        except subprocess.TimeoutExpired as error:
            return f"no result after {error.timeout} s"
        if done.returncode != 0:
            return f"status {done.returncode}: {' '.join(done.stderr.split())}"
        got = load_file(f"{name}/out.safetensors")
    for output in outputs:
        if wrong := mismatch(got[output], g.values[output].array, TOLERANCE) if output in got else "is missing":
            return f"{output} {wrong}"
    return None


def shrink(g, outputs, fails):
    """Finds the first node that is wrong alone, or else the outputs that are wrong together. Then turns as many of the
    earlier values as it can into inputs."""
    first = next((name for node in g.nodes for name in node.output if fails([name])), None)
    outputs, cuts = [first] if first else outputs, frozenset()
    for output in outputs:
        fewer = [other for other in outputs if other != output]
        outputs = fewer if fewer and fails(fewer) else outputs
    for node in reversed(g.nodes):
        is_needed = node in g.extract(outputs, cuts)[0].graph.node
        if is_needed and not set(node.output) & set(outputs) and fails(outputs, cuts | set(node.output)):
            cuts |= set(node.output)
    return outputs, cuts


def explain(args, seed, backend):
    g = draw(seed)[0]
    fails = partial(fault, args.anywarp, backend, g)
    outputs, cuts = shrink(g, outputs_of(g), fails)
    folder = args.failures / f"{seed}-{backend}"
    folder.mkdir(parents=True, exist_ok=True)
    model = save(g, outputs, cuts, folder)
    save_file({name: g.values[name].array.copy(order="C") for name in outputs}, folder / "expected.safetensors")
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > 64:
            tensor.ClearField("raw_data")
        else:
            values = onnx.numpy_helper.to_array(tensor).ravel()
            tensor.CopyFrom(onnx.helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, values))
    print(f"\nseed {seed} on {backend}, shrunk and saved in {folder}: {fails(outputs, cuts)}")
    print(f"opset {g.opset}: {onnx.printer.to_text(model.graph)}", flush=True)


def trial(args, seed):
    warnings.simplefilter("ignore")
    g, drawn, unlisted = draw(seed)
    outputs = outputs_of(g)
    return len(g.nodes), drawn, unlisted, {each: fault(args.anywarp, each, g, outputs) for each in args.backends}


def options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("anywarp", type=os.path.abspath)
    add("backends", nargs="+", metavar="backend")
    add("--graphs", type=int, default=200, help="how many (default: 200)")
    add("--seed", type=int, default=0, help="that of the first graph; the others count up from it (default: 0)")
    add("--failures", type=Path, default=Path(__file__).parents[2] / "target/differential", help="where to save them")
    args = parser.parse_args()
    if args.graphs < 1 or args.seed < 0:
        parser.error("--graphs must be at least 1, and --seed at least 0")
    return args


def main():
    warnings.simplefilter("ignore")
    args, nodes, drawn, unlisted, failures = options(), 0, Counter(), set(), []
    seeds = range(args.seed, args.seed + args.graphs)
    with ProcessPoolExecutor() as pool:
        for seed, (count, motifs, missing, faults) in zip(seeds, pool.map(partial(trial, args), seeds), strict=True):
            nodes, drawn, unlisted = nodes + count, drawn + motifs, unlisted | missing
            for backend in filter(faults.get, faults):
                print(f"WRONG on {backend} with --seed {seed} --graphs 1: {faults[backend]}", flush=True)
                failures.append((seed, backend))
    for seed, backend in failures[:MOST_SHRUNK]:
        explain(args, seed, backend)
    absent = {motif.__name__ for motif in MOTIFS} - set(drawn) if args.graphs >= ENOUGH_FOR_ALL else set()
    if absent & unlisted:
        print(f"NOT TESTED, as an operator is not listed: {', '.join(sorted(absent & unlisted))}")
    if absent - unlisted:
        print(f"WRONG: always rejected: {', '.join(sorted(absent - unlisted))}")
    print(f"{', '.join(args.backends)}: {args.graphs} graphs of {nodes} nodes in all, {len(failures)} wrong")
    sys.exit(bool(failures or absent - unlisted))


if __name__ == "__main__":
    main()
