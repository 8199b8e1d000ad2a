"""Writes the tests' ONNX models to the current folder."""

import onnx

# It takes and gives each of the three types.
PICK = """
pick (float[3] values, int64[N] indices, bool[N] keep) => (float[N] picked, int64[1] best, bool[N] is_large) {
    taken = Gather(values, indices)
    negated = Neg(taken)
    picked = Where(keep, taken, negated)
    best = ArgMax(values)
    is_large = Greater(picked, negated)
}
"""

# Its "flow" shows what it was fed: the first frame's first channel, and the second's last.
PROBE = """
probe (float[1,3,H,W] a, float[1,3,H,W] b) => (float[1,2,H,W] flow, float[1,2,H,W] negated) {
    a0, a1, a2 = Split<axis=1>(a)
    b0, b1, b2 = Split<axis=1>(b)
    flow = Concat<axis=1>(a0, b2)
    negated = Neg(flow)
}
"""

# With a large matrix, it runs until it is cancelled.
PRODUCTS = "\n".join(f"x{power + 1} = MatMul(x{power}, x1)" for power in range(1, 401))
POWER = f"power (float[N,N] x1) => (float[N,N] x401) {{ {PRODUCTS} }}"

for name, graph in {"pick": PICK, "probe": PROBE, "power": POWER}.items():
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), f"{name}.onnx")
