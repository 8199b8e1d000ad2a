"""A random ONNX graph under construction. ONNX Runtime computes each node as it is added, so every value is known.

Each value also has two shaken copies, which get opposite noise wherever an implementation may round differently. A node
is rejected if the copies drift apart, as at a near tie or a division by almost zero. So no comparison depends on luck.
"""

import random
import re
from dataclasses import dataclass
from pathlib import Path

import numpy
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

TABLE = Path(__file__).parents[2] / "docs/onnx-operators.md"
LISTED = set(re.findall(r"^\| `(\w+)`", TABLE.read_text(), re.MULTILINE))
# Shares of a value's scale.
TOLERANCE, DRIFT, NOISE = 1e-4, 5e-5, 2e-6
LARGEST_VALUE, MOST_ELEMENTS = 2**15, 1_500_000


def names(text):
    return set(text.split())


COPIES = names("""Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Concat Expand Tile Pad Gather Where
    GatherElements GatherND Compress DepthToSpace SpaceToDepth Trilu Shape Size ConstantOfShape""")
COMPARISONS = names("Equal Less LessOrEqual Greater GreaterOrEqual IsNaN IsInf NonZero")
EXACT = COPIES | names("""Abs Neg Relu Clip Max Min MaxPool GlobalMaxPool ReduceMax ReduceMin TopK Floor Ceil Round Sign
    Cast OneHot""")
# Only these are given NaN or infinity. ONNX Runtime's kernels for the second group may lose a NaN, so ONNX's reference
# evaluator computes those.
TAKE_NAN = COPIES | COMPARISONS | names("Abs Neg Add Sub Mul Div Sqrt Sum ReduceSum ReduceMean MatMul Gemm")
REFEREED = names("Relu LeakyRelu Clip Max Min ReduceMax ReduceMin Sigmoid Tanh Exp Softmax LayerNormalization")


class Rejected(Exception):
    """The node would be invalid, unspecified or ill-conditioned."""


class Unlisted(Rejected):
    """anywarp does not claim the operator."""


@dataclass(eq=False)
class Value:
    name: str
    array: numpy.ndarray
    shaken: tuple

    @property
    def shape(self):
        return self.array.shape

    @property
    def rank(self):
        return self.array.ndim

    @property
    def kind(self):
        return self.array.dtype.kind

    def info(self, shape=None):
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.array.dtype), shape)


def peak(array):
    return float(numpy.abs(array[numpy.isfinite(array)].astype(float)).max(initial=0))


def scale(array):
    """The largest value. The floor allows for a small result of terms near 1."""
    return max(peak(array), 0.25)


def mismatch(got, expected, tolerance):
    """Says how two arrays differ, if they do."""
    if got.shape != expected.shape or got.dtype.kind != expected.dtype.kind:
        return f"is {got.dtype} {got.shape}, not {expected.dtype} {expected.shape}"
    if expected.dtype.kind == "f":
        wrong = ~numpy.isclose(got, expected, 0, tolerance * scale(expected), equal_nan=True)
    else:
        wrong = got != expected
    if not wrong.any():
        return None
    at = tuple(map(int, numpy.argwhere(wrong)[0]))
    return f"differs in {wrong.sum()} of {expected.shape}: at {at} it is {got[at]}, not {expected[at]}"


def subgraphs(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node):
    """The names that a node reads, also from within its subgraphs."""
    inner = (name for graph in subgraphs(node) for each in graph.node for name in reads(each))
    return list(dict.fromkeys(filter(None, [*node.input, *inner])))


def operators(node):
    return {node.op_type}.union(*(operators(each) for graph in subgraphs(node) for each in graph.node))


class Graph:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), numpy.random.default_rng(seed)
        self.opset = self.random.choice([14, 17, 17, 18, 20, 20, 23, 23])
        self.nodes, self.values, self.inputs, self.constants = [], {}, set(), set()
        # What whole motifs gave. Later ones mostly read these, so that some motifs stay free to be fused.
        self.results = []
        self.count = 0

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, *choices):
        return self.random.choice(choices)

    def between(self, least, most):
        if most < least:
            raise Rejected
        return self.random.randint(least, most)

    def normal(self, *shape, spread=1.0):
        return numpy.asarray(spread * self.numbers.standard_normal(shape), numpy.float32)

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def given(self, array, stem, kept):
        array = numpy.asarray(array)
        array = array.astype(numpy.float32) if array.dtype.kind == "f" else array
        value = Value(self.name(stem), array, (array, array))
        self.values[value.name] = value
        kept.add(value.name)
        return value

    def input(self, array):
        return self.given(array, "input", self.inputs)

    def constant(self, array):
        return self.given(array, "constant", self.constants)

    def weight(self, *shape, spread=1.0):
        """Now and then it arrives with the run, and cannot be packed."""
        return (self.input if self.chance(0.08) else self.constant)(self.normal(*shape, spread=spread))

    def pick(self, fits=lambda value: True, kinds="f"):
        """An earlier value, most likely a recent one, or None."""
        inner = [value for name, value in self.values.items() if name not in self.constants]
        pool = self.results if self.chance(0.85) else inner
        found = [value for value in pool if value.kind in kinds and fits(value)]
        return found[-1 - int(self.random.expovariate(0.8)) % len(found)] if found else None

    def model(self, nodes, inputs, outputs, constants=()):
        tensors = [numpy_helper.from_array(value.array, value.name) for value in constants]
        graph = helper.make_graph(nodes, "drawn", [value.info(value.shape) for value in inputs], outputs, tensors)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def evaluator(self, node, operands):
        model = self.model([node], operands, [onnx.ValueInfoProto(name=name) for name in node.output])
        if not all(numpy.isfinite(value.array).all() for value in operands) and node.op_type not in TAKE_NAN:
            if node.op_type not in REFEREED:
                raise Rejected
            return ReferenceEvaluator(model)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def several(self, count, operator, *operands, **attributes):
        """Adds a node with so many outputs. An operand that is not a value becomes a constant."""
        operands = [each if each is None or isinstance(each, Value) else self.constant(each) for each in operands]
        inputs, outputs = [each.name if each else "" for each in operands], [self.name("v") for _ in range(count)]
        node = helper.make_node(operator, inputs, outputs, f"{operator}_{outputs[0]}", **attributes)
        if unlisted := operators(node) - LISTED:
            raise Unlisted(*unlisted)
        read = [self.values[name] for name in reads(node) if name in self.values]
        try:
            evaluator = self.evaluator(node, read)
            feeds = [{value.name: (value.array, *value.shaken)[copy] for value in read} for copy in range(3)]
            runs = [[numpy.asarray(array) for array in evaluator.run(None, feed)] for feed in feeds]
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            raise Rejected(str(error)) from error
        values = [self.settled(operator, name, *copies) for name, *copies in zip(outputs, *runs, strict=True)]
        self.nodes.append(node)
        self.values |= {value.name: value for value in values}
        return values

    def settled(self, operator, name, array, *shaken):
        if array.size > MOST_ELEMENTS or (operator not in COPIES | {"NonZero", "TopK"} and peak(array) > LARGEST_VALUE):
            raise Rejected("too large")
        if array.dtype.kind == "f" and operator not in EXACT:
            draws = self.numbers.random(array.shape, numpy.float32) - 0.5
            noise = (NOISE * scale(array) * (draws + numpy.copysign(0.5, draws))).astype(numpy.float32)
            shaken = numpy.asarray(shaken[0] + noise), numpy.asarray(shaken[1] - noise)
        if any(mismatch(copy, array, DRIFT) for copy in shaken):
            raise Rejected("ill-conditioned")
        return Value(name, array, tuple(shaken))

    def add(self, operator, *operands, **attributes):
        return self.several(1, operator, *operands, **attributes)[0]

    def reduce(self, operator, x, axes, keepdims=1):
        # Only a sum of nothing is defined in every opset.
        if operator != "ReduceSum" and any(x.shape[axis] == 0 for axis in axes):
            raise Rejected
        # ONNX Runtime ignores a negative axis of an empty tensor.
        axes = [axis if x.array.size else axis % x.rank for axis in axes]
        if self.opset >= 18 or operator == "ReduceSum":
            return self.add(operator, x, axes, keepdims=keepdims)
        return self.add(operator, x, axes=axes, keepdims=keepdims)

    def subgraph(self, parameters, body):
        """`body` takes a value for each array in `parameters`, may read outer values, and gives the outputs."""
        outer, results, known = self.nodes, self.results, set(self.values)
        self.nodes, self.results = [], list(results)
        try:
            inputs = [self.given(array, "carried", set()) for array in parameters]
            outputs = [self.add("Identity", value) for value in body(*inputs)]
            infos = [value.info([None] * value.rank) for value in inputs]
            return helper.make_graph(self.nodes, self.name("body"), infos, [value.info() for value in outputs])
        finally:
            outside = known | self.inputs | self.constants
            self.nodes, self.results = outer, results
            self.values = {name: value for name, value in self.values.items() if name in outside}

    def extract(self, outputs, cuts=frozenset()):
        """The model that computes `outputs`, and its inputs. The values named in `cuts` become inputs."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output) - cuts:
                nodes.insert(0, node)
                needed.update(reads(node))
        made = {name for node in nodes for name in node.output}
        given = [value for name, value in self.values.items() if name in needed - made]
        inputs = [value for value in given if value.name not in self.constants]
        infos = [self.values[name].info([None] * self.values[name].rank) for name in outputs]
        model = self.model(nodes, inputs, infos, [value for value in given if value.name in self.constants])
        return model, {value.name: value.array.copy(order="C") for value in inputs}
