"""Runs whole detectors and classifiers, from both of PyTorch's exporters, and holds the results against ONNX Runtime's.

It needs torchvision, transformers, timm, onnx, onnxscript, onnxruntime and safetensors, and downloads DETR's weights.
DETR looks at a street from the test data, which ANYWARP_TEST_DATA must name. The others get two generated pictures.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
import onnxruntime
from safetensors.numpy import load_file, save_file

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benches/peers"))
import vision
from problem import BenchmarkError

TOLERANCE = 1e-4
STREET, CAR = "data/pairs/kitti-2015-example/frame1.png", 3


def pictures(name, size):
    if name != "detr":
        return [vision.picture(size, seed) for seed in (1, 2)]
    if "ANYWARP_TEST_DATA" not in os.environ:
        raise BenchmarkError("DETR needs a real picture; set ANYWARP_TEST_DATA to the folder with data/")
    return [vision.photograph(Path(os.environ["ANYWARP_TEST_DATA"], STREET), size)]


def expectations(model, images):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, {"image": image}), strict=True)) for image in images]


def finds(name, results):
    """What the model found. Fails if that is too little for the comparison to mean anything."""
    if name == "detr":
        odds = numpy.exp(results[0]["logits"])
        cars = int((odds[:, CAR] > 0.7 * odds.sum(1)).sum())
        if not cars:
            raise BenchmarkError("DETR finds no car")
        return f", {cars} cars"
    if "labels" in results[0]:
        counts = [len(result["labels"]) for result in results]
        if min(counts) < 2 or len(set(counts)) == 1:
            raise BenchmarkError(f"the pictures must give several detections, and not the same number: {counts}")
        return f", {' and '.join(map(str, counts))} detections"
    first, second = (result["logits"] for result in results)
    if not numpy.abs(first - second).max() > 100 * TOLERANCE * numpy.abs(first).max():
        raise BenchmarkError("the logits hardly depend on the picture")
    return ""


def run(anywarp, backend, model, image):
    with tempfile.TemporaryDirectory() as folder:
        given, got = f"{folder}/in.safetensors", f"{folder}/out.safetensors"
        save_file({"image": image}, given)
        words = [anywarp, "run", model, "-i", given, "-o", got, "--backend", backend]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise BenchmarkError(f"status {done.returncode}: {done.stderr.strip()}")
        return load_file(got)


def options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("anywarp", type=Path)
    add("backends", nargs="+", metavar="backend")
    add("--only", nargs="+", choices=vision.MODELS, metavar="NAME", help=", ".join(vision.MODELS))
    add("--exporter", choices=["torchscript", "dynamo"], help="(default: both)")
    add("--small", action="store_true", help="small pictures and thin untrained detectors, for software drivers")
    add("--folder", type=Path, help="keeps the exports for the next run; empty it after changing a model")
    return parser.parse_args()


def check(args, name, dynamo, folder):
    """Yields whether each backend agrees."""
    model = vision.export(name, folder, dynamo=dynamo, is_small=args.small)
    images = pictures(name, vision.size_of(name, args.small))
    results = expectations(model, images)
    found = finds(name, results)
    for backend in args.backends:
        start = time.monotonic()
        try:
            runs = [run(args.anywarp.resolve(), backend, model, image) for image in images]
            error = max(vision.difference(got, expected) for got, expected in zip(runs, results, strict=True))
            agrees, verdict = error <= TOLERANCE, f"off by {error:.1e} of the largest value{found}"
        except BenchmarkError as failure:
            agrees, verdict = False, str(failure)
        seconds = time.monotonic() - start
        print(f"{'' if agrees else 'FAILED: '}{model.stem} on {backend}: {verdict} ({seconds:.0f} s)", flush=True)
        yield agrees


def main():
    args, verdicts = options(), []
    exporters = [args.exporter == "dynamo"] if args.exporter else [False, True]
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.only or vision.MODELS:
            for dynamo in exporters:
                if dynamo and not vision.MODELS[name].dynamo_opset:
                    print(f"NOT TESTED: {name}.dynamo, as torch.export cannot trace it")
                    continue
                try:
                    verdicts += check(args, name, dynamo, args.folder or Path(scratch))
                except BenchmarkError as failure:
                    print(f"FAILED: {name}: {failure}")
                    verdicts.append(False)
    sys.exit(not (verdicts and all(verdicts)))


main()
