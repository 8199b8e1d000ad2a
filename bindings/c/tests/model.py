"""Writes a model that takes and gives each of the three types: model.py OUT.onnx."""

import sys

import onnx

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
pick (float[3] values, int64[N] indices, bool[N] keep) => (float[N] picked, int64[1] best, bool[N] is_large) {
    taken = Gather(values, indices)
    negated = Neg(taken)
    picked = Where(keep, taken, negated)
    best = ArgMax(values)
    is_large = Greater(picked, negated)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), sys.argv[1])
