"""What the differential test draws: single operators, the layers that get fused, and sizes that depend on data.

A motif adds nodes to a graph and gives its result. The layers come with near misses, which must not be fused.
"""

import math

import numpy
from graphs import Rejected, reads
from onnx import TensorProto, helper

FLOAT, INT32, INT64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64
END = 2**63 - 1
# Each with its weight in the draw.
MOTIFS = {}


def motif(weight):
    def register(function):
        MOTIFS[function] = weight
        return function

    return register


def fresh(g, *shape):
    """Coarse values have exact ties."""
    values = g.normal(*shape)
    return g.input(numpy.round(2 * values) / 2 if g.chance(0.2) else values)


def tensor(g, least_rank=0, kinds="f"):
    found = g.pick(lambda value: value.rank >= least_rank and value.array.size < 60_000, kinds)
    if found and g.chance(0.93):
        return found
    return fresh(g, *(g.one_of(1, 2, 3, 4, 5, 8, 17) for _ in range(g.between(least_rank, 4))))


def channels(g):
    return g.one_of(1, 3, 5, 8, 12, 16, 16, 17, 24, 32, 32, 48, 64, 70)


def image(g):
    found = g.pick(lambda value: value.rank == 4 and min(value.shape[1:]) > 0 and value.array.size < 60_000)
    if found and g.chance(0.85):
        return found
    return fresh(g, g.one_of(1, 1, 2), channels(g), g.one_of(1, 4, 7, 8, 14, 19), g.one_of(1, 5, 7, 8, 14, 16, 33))


def tokens(g):
    found = g.pick(lambda value: value.rank == 3 and min(value.shape) > 0 and max(value.shape) <= 200)
    return found if found and g.chance(0.7) else fresh(g, g.one_of(1, 2), g.one_of(1, 7, 16, 49, 65, 130), channels(g))


def axis_of(g, x):
    return g.between(-x.rank, x.rank - 1)


def broadcastable(g, shape):
    return [side if g.chance(0.6) else 1 for side in shape[g.between(0, len(shape)) :]]


def partner(g, x):
    """Something of the same type that broadcasts to `x`."""

    def fits(other):
        sides = zip(other.shape[::-1], x.shape[::-1], strict=False)
        return other is not x and other.array.dtype == x.array.dtype and all(a in (1, b) for a, b in sides)

    found, shape = g.pick(fits, x.kind), broadcastable(g, x.shape)
    if found and g.chance(0.7):
        return found
    values = g.normal(*shape) if x.kind == "f" else g.numbers.integers(*((-4, 5) if x.kind == "i" else (0, 2)), shape)
    return g.one_of(g.input, g.constant)(numpy.asarray(values, x.array.dtype))


def either_way(g, operator, a, b):
    return g.add(operator, *g.one_of((a, b), (b, a)))


def nearly(g, number):
    """Mostly the number that a fusion looks for."""
    return float(number if g.chance(0.9) else number * 1.05 + 0.02)


def indices(g, length, *shape):
    if length == 0:
        raise Rejected
    return g.one_of(g.input, g.constant)(g.numbers.integers(-length, length, shape))


# Single operators.


@motif(4)
def unary(g):
    x = tensor(g)
    if g.chance(0.2):
        return g.add(g.one_of("Sqrt", "Log", "Reciprocal"), g.add("Add", g.add("Abs", x), 0.5))
    plain = "Abs Neg Exp Erf Sin Cos Tanh Softplus Elu Selu Mish Floor Ceil Round Sign Identity Atan Asinh"
    return g.add(g.one_of(*plain.split()), x)


@motif(5)
def binary(g):
    x = tensor(g)
    if g.chance(0.1):
        return g.add("Pow", x, g.one_of(2.0, 3.0))
    if g.chance(0.15):
        return g.add("Div", x, g.add("Add", g.add("Abs", partner(g, x)), 0.5))
    if g.chance(0.15):
        return g.add(g.one_of("Sum", "Max", "Min"), x, partner(g, x), partner(g, x))
    return either_way(g, g.one_of("Add", "Sub", "Mul", "Max", "Min"), x, partner(g, x))


def viewed(g, x):
    axis = axis_of(g, x)
    length = x.shape[axis]
    match g.between(0, 9):
        case 0 | 1:
            return g.add("Transpose", x, perm=g.random.sample(range(x.rank), x.rank))
        case 2:
            step = g.one_of(1, 1, 2, 3, -1, -2)
            start, end = g.between(0, length // 2), g.one_of(END, -1, length // 2 + 1, length + 3)
            return g.add("Slice", x, *([[start], [end]] if step > 0 else [[-1 - start], [-END]]), [axis], [step])
        case 3:
            return g.add("Flatten", x, axis=axis)
        case 4:
            ones = [at for at, side in enumerate(x.shape) if side == 1]
            return g.add("Squeeze", x, [g.one_of(*ones)]) if ones else g.add("Unsqueeze", x, [axis])
        case 5:
            axis %= x.rank
            part = g.one_of(*(part for part in range(1, 9) if length % part == 0))
            return g.add("Reshape", x, [*[0] * axis, part, -1, *x.shape[axis + 1 :]])
        case 6:
            return g.add("Expand", x, [*[2] * g.between(0, 1), *(3 if side == 1 else 1 for side in x.shape)])
        case 7:
            first = g.between(1, length - 1)
            return g.one_of(*g.several(2, "Split", x, [first, length - first], axis=axis))
        case 8:
            return g.add("Tile", x, [2 if at == axis % x.rank else 1 for at in range(x.rank)])
    mode = g.one_of("constant", "edge", "reflect") if x.array.size else "constant"
    pads = [g.between(0, min(2, max(side - 1, 0))) * g.chance(0.5) for side in 2 * x.shape]
    return g.add("Pad", x, pads, mode=mode)


@motif(8)
def views(g):
    x = tensor(g, 1, "fffib"[g.between(0, 4)])
    for _ in range(g.between(1, 3)):
        x = viewed(g, x) if 0 < x.rank < 7 else x
    return x


@motif(3)
def concat(g):
    x = g.one_of(image(g), tensor(g, 1, "fi"))
    axis = g.one_of(1 % x.rank, axis_of(g, x) % x.rank)

    def fits(other):
        rest = [[*value.shape[:axis], *value.shape[axis + 1 :]] for value in (x, other)]
        return (other.rank, other.array.dtype) == (x.rank, x.array.dtype) and rest[0] == rest[1]

    parts = [x, *(g.pick(fits, x.kind) or g.add("Neg", x) for _ in range(g.between(1, 3)))]
    return g.add("Concat", *g.random.sample(parts, len(parts)), axis=axis)


def reduced(g, x):
    kinds = ["Sum", "Max", "Min"] + ["Mean", "Mean", "L1", "L2", "SumSquare"] * (x.kind == "f")
    axes = [axis - x.rank * g.chance(0.5) for axis in g.random.sample(range(x.rank), g.between(1, min(x.rank, 2)))]
    return g.reduce(f"Reduce{g.one_of(*kinds)}", x, axes, g.between(0, 1))


@motif(3)
def reduction(g):
    x = tensor(g, 1, "fi")
    if g.chance(0.2):
        return g.add("CumSum", x, axis_of(g, x), exclusive=g.between(0, 1), reverse=g.between(0, 1))
    return reduced(g, x)


@motif(3)
def integers(g):
    x = g.pick(kinds="i")
    if not x or g.chance(0.4):
        real = tensor(g, 1)
        if g.chance(0.5) and real.array.size:
            options = {"keepdims": g.between(0, 1), "select_last_index": g.between(0, 1)}
            x = g.add(g.one_of("ArgMax", "ArgMin"), real, axis=axis_of(g, real), **options)
        else:
            x = g.add("Cast", g.one_of(real, g.input(g.normal(*real.shape, spread=9))), to=g.one_of(INT32, INT64))
    for _ in range(g.between(1, 3)):
        operator = g.one_of("Add", "Sub", "Mul", "Max", "Min", "Div", "Mod")
        divisor = numpy.asarray(g.one_of(2, 3, 7, -3), x.array.dtype)
        x = g.add(operator, x, divisor if operator in ("Div", "Mod") else partner(g, x))
    return g.add("Cast", x, to=FLOAT) if g.chance(0.4) else x


@motif(3)
def logic(g):
    x = tensor(g, 0, "fi")
    mask = g.add(g.one_of("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"), x, partner(g, x))
    if g.chance(0.4):
        mask = g.add(g.one_of("And", "Or", "Xor"), g.add("Not", mask), partner(g, mask))
    return g.add("Where", mask, x, partner(g, x)) if g.chance(0.7) else g.add("Cast", mask, to=g.one_of(FLOAT, INT64))


@motif(3)
def gather(g):
    x = tensor(g, 1, "fi")
    axis = axis_of(g, x)
    length, computed = x.shape[axis], g.pick(lambda value: value.array.size < 50 and value.rank < 3, "i")
    if computed and length and g.chance(0.5):
        return g.add("Gather", x, g.add("Mod", computed, numpy.asarray(length, computed.array.dtype)), axis=axis)
    shape = list(x.shape)
    shape[axis] = g.between(1, 4)
    match g.between(0, 3):
        case 0:
            return g.add("GatherElements", x, indices(g, length, *shape), axis=axis)
        case 1:
            return g.add("GatherND", x, indices(g, min(x.shape[:2]), 3, min(x.rank, 2)))
        case 2:
            updates = g.input(g.normal(*shape, spread=2).astype(x.array.dtype))
            return g.add("ScatterElements", x, indices(g, length, *shape), updates, axis=axis, reduction="add")
    return g.add("Gather", x, indices(g, length, *g.one_of((), (3,), (2, 2))), axis=axis)


@motif(3)
def not_finite(g):
    x = tensor(g, 1)
    holes = numpy.where(g.numbers.random(x.shape) < 0.05, g.one_of(math.nan, math.nan, math.inf, -math.inf), 0)
    x = g.add("Add", x, g.input(holes))
    for _ in range(g.between(1, 3)):
        x = (
            g.one_of(activation, activation, softmax_of, layer_norm_of, reduced, linear_of, viewed)(g, x)
            if x.rank
            else x
        )
    return x


@motif(1)
def nan_to_num(g):
    x = g.pick(lambda value: not numpy.isfinite(value.array).all()) or g.add("Sqrt", fresh(g, 3, 9))
    return g.add("Where", g.add(g.one_of("IsNaN", "IsNaN", "IsInf"), x), 0.5, x)


@motif(1)
def empty(g):
    x = tensor(g, 1, "fi")
    axis = axis_of(g, x)
    nothing = g.add("Neg", g.add("Slice", x, [1], [g.between(0, 1)], [axis]))
    match g.between(0, 2):
        case 0:
            return g.add("Concat", nothing, x, nothing, axis=axis)
        case 1:
            return g.reduce("ReduceSum", nothing, [axis])
    return nothing


@motif(2)
def shape_arithmetic(g, x=None):
    x = x or tensor(g, 1)
    length = g.add("Gather", g.add("Shape", x), 0)
    match g.between(0, 4):
        case 0:
            steps = g.add("Cast", g.add("Range", 0, length, 1), to=FLOAT)
            return g.add("Add", x, g.add("Reshape", g.add("Mul", steps, 0.01), [-1, *[1] * (x.rank - 1)]))
        case 1:
            return g.add("Slice", x, [0], g.add("Unsqueeze", g.add("Div", g.add("Add", length, 1), 2), [0]), [0])
        case 2:
            ones = g.add("ConstantOfShape", g.add("Shape", x), value=helper.make_tensor("", FLOAT, [1], [1]))
            return g.add("Concat", x, ones, axis=axis_of(g, x))
        case 3:
            count = g.add("Cast", g.add("Max", g.add("Size", x), 1), to=FLOAT) if x.array.size < 2**15 else 1e4
            return g.add("Div", g.reduce("ReduceSum", x, [0]), count)
    shape = g.add("Concat", g.add("Unsqueeze", length, [0]), [1, math.prod(x.shape[1:])], axis=0)
    return g.add("Reshape", x, shape, allowzero=1)


# Layers.


def activation(g, x):
    match g.between(0, 11):
        case 0 | 1:
            inner = g.add("Div", x, nearly(g, 2**0.5)) if g.chance(0.7) else g.add("Mul", x, nearly(g, 0.5**0.5))
            gate, half = either_way(g, "Add", g.add("Erf", inner), nearly(g, 1)), nearly(g, 0.5)
            a, b, c = g.one_of((x, gate, half), (x, gate, half), (x, half, gate), (gate, half, x))
            return either_way(g, "Mul", either_way(g, "Mul", a, b), c)
        case 2 if g.opset >= 20:
            return g.add("Gelu", x, approximate=g.one_of("none", "tanh"))
        case 3 | 4:
            gated = x if g.chance(0.85) else g.add("Mul", x, 1.702)
            return either_way(g, "Mul", x, g.add("Sigmoid", gated))
        case 5:
            return g.add("HardSwish", x)
        case 6:
            return either_way(g, "Mul", x, g.add("HardSigmoid", x, alpha=nearly(g, 1 / 6), beta=nearly(g, 0.5)))
        case 7:
            return g.add("Clip", x, *g.one_of((0.0, 6.0), (0.0, 1.0), (-0.5, 0.5), (None, 0.5), (0.1,)))
        case 8:
            return g.add("LeakyRelu", x, alpha=g.one_of(0.1, 1.5, -0.2))
        case 9:
            return g.add(g.one_of("Sigmoid", "Tanh"), x)
    return g.add("Relu", x)


def epilogue(g, y, shortcut, channel_shape):
    """An activation, a layer scale and a residual, in any order or missing."""
    for step in g.random.sample(["activation", "activation", "scale", "residual", "residual"], g.between(0, 3)):
        if step == "activation":
            y = activation(g, y)
        elif step == "scale":
            y = either_way(g, "Mul", y, g.weight(*g.one_of(channel_shape, channel_shape, ())))
        else:
            other = shortcut if shortcut.shape == y.shape else g.one_of(partner(g, y), fresh(g, *y.shape))
            y = either_way(g, "Add" if g.chance(0.9) else "Sub", y, other)
    return y


def linear_of(g, x, width=None):
    if x.rank == 0 or not 0 < x.shape[-1] <= 1024:
        raise Rejected
    depth, width = x.shape[-1], width or g.one_of(x.shape[-1], channels(g), 4 * channels(g))
    if x.rank == 2 and g.chance(0.6):
        flipped = g.between(0, 1)
        weight = g.weight(*((width, depth) if flipped else (depth, width)), spread=depth**-0.5)
        bias = g.one_of([g.weight(width)], [g.weight(1, width)], [])
        return g.add("Gemm", x, weight, *bias, transB=flipped, alpha=nearly(g, 1), beta=nearly(g, 1))
    y = g.add("MatMul", x, g.weight(depth, width, spread=depth**-0.5))
    bias = [width] if g.chance(0.85) else broadcastable(g, y.shape)
    return either_way(g, "Add", y, g.weight(*bias, spread=0.5)) if g.chance(0.8) else y


@motif(5)
def linear(g, x=None):
    x = x or g.one_of(tokens, lambda g: tensor(g, 1))(g)
    y = linear_of(g, x)
    return epilogue(g, y, x, y.shape[-1:])


def layer_norm_of(g, x):
    axis = -1 if g.chance(0.8) else axis_of(g, x)
    shape, epsilon = x.shape[axis:], g.one_of(1e-5, 1e-6, 0.1)
    if 0 in shape:
        raise Rejected
    if g.opset >= 17 and g.chance(0.5):
        affine = [g.weight(*shape) for _ in range(g.between(1, 2))]
        return g.add("LayerNormalization", x, *affine, axis=axis, epsilon=epsilon)
    centred = g.add("Sub", x, g.reduce("ReduceMean", x, [axis]))
    spread = centred if g.chance(0.9) else x
    squares = g.add("Pow", spread, 2.0) if g.chance(0.7) else g.add("Mul", spread, spread)
    variance = g.reduce("ReduceMean", squares, [axis if g.chance(0.9) else axis_of(g, x)])
    y = g.add("Div", centred, g.add("Sqrt", g.add("Add", variance, epsilon)))
    for operator in ["Mul", "Add"][: g.one_of(0, 1, 2, 2)]:
        y = either_way(g, operator, y, g.weight(shape[0], *[1] * (len(shape) - 1)))
    return y


@motif(3)
def layer_norm(g):
    x = g.one_of(tokens, lambda g: tensor(g, 1))(g)
    return layer_norm_of(g, g.add("Add", x, g.one_of(partner(g, x), 5.0)) if g.chance(0.3) else x)


def softmax_of(g, x):
    axis = g.one_of(-1, axis_of(g, x))
    if g.chance(0.8):
        return g.add(g.one_of("Softmax", "Softmax", "LogSoftmax"), x, axis=axis)
    powers = g.add("Exp", g.add("Sub", x, g.reduce("ReduceMax", x, [axis])))
    return g.add("Div", powers, g.reduce("ReduceSum", powers, [axis]))


@motif(2)
def softmax(g):
    x = tensor(g, 1)
    # A plain exponential overflows at 89.
    return softmax_of(g, g.input(g.normal(*x.shape, spread=60)) if g.chance(0.15) else x)


def heads_of(g, x, memory, heads, depth):
    """Queries, keys and values as [batch, tokens, heads, depth], or else with the heads before the tokens."""
    if memory is x and g.chance(0.4):
        packed = g.add("Reshape", linear_of(g, x, 3 * heads * depth), [*x.shape[:2], 3, heads, depth])
        packed = g.add("Transpose", packed, perm=[2, 0, 3, 1, 4])
        if g.chance(0.5):
            return [g.add("Gather", packed, part) for part in range(3)], True
        return [g.add("Squeeze", part, [0]) for part in g.several(3, "Split", packed, [1, 1, 1])], True
    sources = (x, depth), (memory, depth), (memory, g.one_of(depth, depth, 5))
    return [g.add("Reshape", linear_of(g, y, heads * side), [0, 0, heads, side]) for y, side in sources], False


def attention_mask(g, shape):
    """Which keys each query may see. It always sees the last, so that whole blocks before it may be hidden."""
    shape = g.one_of(shape, shape[2:], (shape[0], 1, 1, shape[3]), (1, *shape[1:]))
    visible = g.numbers.random(shape) < g.one_of(0.02, 0.7)
    visible[..., -1] = True
    return visible


def merged(g, y, x):
    y = g.add("Reshape", g.add("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])
    return epilogue(g, linear_of(g, y, x.shape[-1]), x, x.shape[-1:]) if g.chance(0.6) else y


@motif(4)
def attention(g):
    x, heads, depth = tokens(g), g.one_of(1, 2, 3), g.one_of(4, 7, 16, 32, 64)
    memory = x if g.chance(0.7) else fresh(g, x.shape[0], g.one_of(1, 9, 70, 300), 8)
    (q, k, v), is_split = heads_of(g, x, memory, heads, depth)
    if not is_split:
        q, v = (g.add("Transpose", each, perm=[0, 2, 1, 3]) for each in (q, v))
    k = g.add("Transpose", k, perm=[0, 1, 3, 2] if is_split else [0, 2, 3, 1])
    scaled = g.one_of("query", "both", "product", "quotient", "each head")
    if scaled == "query":
        q = g.add("Mul", q, depth**-0.5)
    elif scaled == "both":
        q, k = (g.add("Mul", each, [depth**-0.25]) for each in (q, k))
    scores = g.add("MatMul", q, k)
    if scaled == "product":
        scores = either_way(g, "Mul", scores, g.one_of(1, 1, -1) * depth**-0.5)
    elif scaled == "quotient":
        scores = g.add("Div", scores, depth**0.5)
    elif scaled == "each head":
        scores = g.add("Mul", scores, g.weight(heads, 1, 1, spread=depth**-0.5))
    for _ in range(g.one_of(0, 0, 1, 1, 2)):
        visible, source = attention_mask(g, scores.shape), g.one_of(g.constant, g.input)
        if g.chance(0.25):
            scores = g.add("Where", source(visible), scores, -math.inf)
        else:
            bias = numpy.where(visible, g.normal(*visible.shape), g.one_of(-math.inf, -math.inf, -1.0))
            scores = either_way(g, "Add", scores, source(bias))
    weights = g.add("Softmax", scores, axis=g.one_of(-1, -1, -1, 3, 3, 2))
    return merged(g, g.add("MatMul", weights if g.chance(0.9) else g.add("Mul", weights, 0.5), v), x)


@motif(6)
def attention_node(g):
    if g.opset < 23:
        raise Rejected
    x, shared, depth = tokens(g), g.one_of(1, 2), g.one_of(4, 7, 16, 32)
    heads, memory = shared * g.one_of(1, 1, 2), x if g.chance(0.6) else fresh(g, x.shape[0], g.one_of(3, 70), 8)
    parts = [linear_of(g, y, count * depth) for y, count in ((x, heads), (memory, shared), (memory, shared))]
    options, masks = g.one_of({}, {}, {"scale": 0.2}, {"softcap": 2.0}), []
    if g.chance(0.4) and "softcap" not in options:
        visible = attention_mask(g, (x.shape[0], heads, x.shape[1], memory.shape[1]))
        masks = [g.one_of(g.input, g.constant)(g.one_of(visible, g.normal(*visible.shape)))]
    elif memory is x and "softcap" not in options:
        options["is_causal"] = g.between(0, 1)
    if g.chance(0.4):
        return g.add("Attention", *parts, *masks, q_num_heads=heads, kv_num_heads=shared, **options)
    parts = [g.add("Transpose", g.add("Reshape", part, [0, 0, -1, depth]), perm=[0, 2, 1, 3]) for part in parts]
    return merged(g, g.add("Attention", *parts, *masks, **options), x)


@motif(1)
def matmul(g):
    x = tensor(g, 2)
    if not 0 < x.shape[-1] <= 256 or x.shape[-2] > 256:
        raise Rejected
    flipped = g.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    other = g.one_of(flipped, fresh(g, *broadcastable(g, x.shape[:-2]), x.shape[-1], 5), fresh(g, x.shape[-1]))
    return g.add("Mul", g.add("MatMul", x, other), 1 / x.shape[-1])


def convolved(g, x, style=None, width=None):
    depth = x.shape[1]
    if depth > 256:
        raise Rejected
    style = style or g.one_of("point", "point", "plain", "plain", "depthwise", "depthwise", "grouped", "odd")
    width, groups = width or g.one_of(depth, channels(g)), 1
    kernel = [1, 1] if style == "point" else [3, 3]
    if style == "depthwise":
        groups, width, kernel = depth, depth * g.one_of(1, 1, 1, 2), [g.one_of(3, 3, 5, 7)] * 2
    elif style == "grouped":
        groups = g.one_of(*(count for count in (1, 2, 3, 4, 8) if depth % count == 0))
        width, kernel = groups * g.one_of(1, 3, 8, 16), [g.one_of(1, 3)] * 2
    elif style == "odd":
        kernel = [g.between(1, 5), g.between(1, 5)]
    strides = g.one_of([1, 1], [1, 1], [1, 1], [1, 1], [2, 2], [1, 2])
    dilations = [g.one_of(1, 1, 1, 1, 2)] * 2
    pads = [side // 2 * dilations[0] for side in kernel] * 2 if g.chance(0.85) else [g.between(0, 2) for _ in range(4)]
    weight = g.weight(width, depth // groups, *kernel, spread=(depth // groups * math.prod(kernel)) ** -0.5)
    bias = [g.weight(width, spread=0.5)] * g.chance(0.8)
    return g.add("Conv", x, weight, *bias, group=groups, strides=strides, dilations=dilations, pads=pads)


@motif(8)
def convolutions(g, x=None):
    x = shortcut = x or image(g)
    for _ in range(g.between(1, 3)):
        x = convolved(g, x)
        width = x.shape[1]
        if g.chance(0.15):
            statistics = [g.weight(width) for _ in range(3)]
            x = g.add("BatchNormalization", x, *statistics, g.numbers.uniform(0.5, 2, width))
        x = epilogue(g, x, shortcut, (width, 1, 1))
    return x


@motif(3)
def pooling(g):
    x, side = image(g), g.one_of(2, 3, 3, 5)
    if g.chance(0.25):
        return g.add(g.one_of("GlobalAveragePool", "GlobalMaxPool"), x)
    pad = g.between(0, (side - 1) // 2)
    if min(x.shape[2:]) + 2 * pad < side:
        raise Rejected
    options = {"kernel_shape": [side] * 2, "strides": [g.between(1, 2)] * 2, "pads": [pad] * 4}
    if g.chance(0.5):
        return g.add("MaxPool", x, ceil_mode=g.between(0, 1), **options)
    return g.add("AveragePool", x, count_include_pad=g.between(0, 1), **options)


@motif(2)
def squeeze_excitation(g):
    x = convolutions(g)
    mean = (
        g.add("GlobalAveragePool", x) if g.chance(0.6) else g.reduce("ReduceMean", x, g.one_of([2, 3], [-1, -2], [3]))
    )
    hidden = activation(g, g.add("Conv", mean, g.weight(6, x.shape[1], 1, 1, spread=x.shape[1] ** -0.5), g.weight(6)))
    gate = g.add("Conv", hidden, g.weight(x.shape[1], 6, 1, 1, spread=0.4), g.weight(x.shape[1]))
    return convolved(g, either_way(g, "Mul", x, g.add(g.one_of("Sigmoid", "HardSigmoid"), gate)), "point")


@motif(3)
def channels_last(g):
    """ConvNeXt's block, or a transformer's way into tokens and back."""
    x = image(g)
    y = convolved(g, x, g.one_of("depthwise", None))
    batch, width, rows, columns = y.shape
    if g.chance(0.5):
        y = g.add("Transpose", g.add("Reshape", y, [batch, width, -1]), perm=[0, 2, 1])
        y = g.add("Transpose", linear_of(g, layer_norm_of(g, y), width), perm=[0, 2, 1])
        return convolved(g, g.add("Reshape", y, [batch, width, *g.one_of((rows, columns), (columns, rows))]))
    y = g.add("Transpose", y, perm=[0, 2, 3, 1] if g.chance(0.85) else [0, 3, 2, 1])
    y = linear_of(g, activation(g, linear_of(g, layer_norm_of(g, y))), width)
    return epilogue(g, g.add("Transpose", y, perm=[0, 3, 1, 2]), x, (width, 1, 1))


@motif(3)
def resampling(g):
    x = image(g)
    batch, width = x.shape[:2]
    match g.between(0, 5):
        case 0:
            return g.add("Resize", x, None, [1.0, 1, 2, 2], mode=g.one_of("nearest", "linear"))
        case 1:
            side = g.one_of(2, 4)
            weight = g.weight(width, g.one_of(3, 16), side, side, spread=width**-0.5)
            return g.add("ConvTranspose", x, weight, strides=[2, 2], pads=[side // 2 - 1] * 4)
        case 2:
            return g.add("DepthToSpace", convolved(g, x, "plain", 16), blocksize=2, mode=g.one_of("DCR", "CRD"))
        case 3:
            return g.add("InstanceNormalization", x, g.weight(width), g.weight(width), epsilon=0.01)
        case 4:
            return g.add("PRelu", x, g.weight(width, 1, 1))
    grid = g.input(g.normal(batch, 5, 6, 2, spread=0.6))
    return g.add("GridSample", x, grid, padding_mode=g.one_of("zeros", "border"), align_corners=g.between(0, 1))


# Sizes that depend on data.


def rows(g):
    """Some are large enough to stay on the device."""
    if g.chance(0.15):
        return g.add("Relu", fresh(g, *g.one_of((130, 16, 13, 13), (1300, 256), (40_000, 8))))
    if g.chance(0.5):
        return tensor(g, 1)
    return g.add("Tanh", fresh(g, g.one_of(1, 6, 20, 70), *g.one_of((), (4,), (33,), (8, 5, 5), (16, 7, 7))))


def above(g, scores):
    """A mask that keeps none, all or some. Its threshold lies in a wide gap between the scores."""
    ordered = numpy.unique(scores.array[numpy.isfinite(scores.array)])
    if len(ordered) < 2 or g.chance(0.25):
        return g.add("Greater", scores, g.one_of(1e5, 1e5, -1e5))
    near = ordered[g.between(0, len(ordered) - 2) :][:30]
    at = numpy.diff(near).argmax()
    return g.add("Greater", scores, (near[at] + near[at + 1]) / 2)


def row_scores(g, x):
    if x.rank == 1:
        return x
    return g.reduce("ReduceMean", x, list(range(1, x.rank)), 0) if len(x.array) < 200 else fresh(g, len(x.array))


def chosen_rows(g, x):
    return g.add("Squeeze", g.add("NonZero", above(g, row_scores(g, x))), [0])


def per_row(g, y):
    """Layers that treat each row alone, and others that would see any padding of the rows."""
    for _ in range(g.between(1, 3)):
        if y.rank == 0:
            break
        match g.between(0, 8):
            case 0 | 1 | 2 if y.rank == 4:
                y = activation(g, convolved(g, y))
            case 0 | 1 | 2:
                y = linear(g, g.add("Flatten", y))
            case 3:
                y = reduced(g, y)
            case 4:
                y = shape_arithmetic(g, y)
            case 5:
                y = g.add("Concat", *g.one_of((y, fresh(g, 2, *y.shape[1:])), (g.add("Neg", y), y)), axis=0)
            case 6:
                y = g.one_of(softmax_of, layer_norm_of)(g, y)
            case 7:
                y = viewed(g, y)
            case 8:
                y = g.add("Sub", y, g.reduce(g.one_of("ReduceMean", "ReduceMax"), g.add("Sub", y, 3.0), [0]))
    return y


@motif(4)
def selection(g):
    x = rows(g)
    return per_row(g, g.add("Gather", x, chosen_rows(g, x)))


@motif(1)
def compress(g):
    x = rows(g)
    if g.chance(0.3):
        return per_row(g, g.add("Compress", x, above(g, g.add("Reshape", x, [-1]))))
    return per_row(g, g.add("Compress", x, above(g, row_scores(g, x)), axis=0))


@motif(1)
def masked_elements(g):
    x = rows(g)
    places = g.add("Transpose", g.add("NonZero", above(g, x)))
    picked = g.add("GatherND", x, places)
    return g.add("ScatterND", x, places, activation(g, picked)) if g.chance(0.5) else picked


@motif(2)
def scatter_back(g):
    """As torchvision merges the boxes of a pyramid's levels."""
    x = rows(g)
    chosen = chosen_rows(g, x)
    updates = activation(g, g.add("Gather", x, chosen))
    if g.chance(0.5):
        return g.add("ScatterND", x, g.add("Unsqueeze", chosen, [1]), updates)
    places = g.add("Expand", g.add("Reshape", chosen, [-1, *[1] * (x.rank - 1)]), g.add("Shape", updates))
    return g.add("ScatterElements", g.one_of(x, numpy.zeros_like(x.array)), places, updates, axis=0)


@motif(2)
def top_k(g):
    x = g.one_of(rows, lambda g: tensor(g, 1, "fi"))(g)
    axis = axis_of(g, x)
    count = [g.between(1, min(x.shape[axis], g.one_of(3, 300)))]
    if g.chance(0.3):
        count = g.add("Min", g.add("Gather", g.add("Shape", x), [axis]), [5])
    values, places = g.several(2, "TopK", x, count, axis=axis, largest=g.one_of(1, 1, 0))
    return g.one_of(values, places, g.add("GatherElements", g.add("Neg", x), places, axis=axis))


def boxes(g, count, side):
    corners = g.numbers.uniform(0, 0.6 * side, (count, 2))
    return g.input(numpy.hstack([corners, corners + g.numbers.uniform(0.1 * side, 0.4 * side, (count, 2))]))


def pooled(g, regions):
    # ONNX Runtime has no RoiAlign for later opsets.
    if not 16 <= g.opset < 22:
        raise Rejected
    features = fresh(g, 1, g.one_of(3, 16, 64), 16, 16) if g.chance(0.8) else fresh(g, 1, 80, 64, 64)
    batch = g.add("ConstantOfShape", g.add("Slice", g.add("Shape", regions), [0], [1]))
    options = {"output_height": g.one_of(2, 7), "output_width": g.one_of(3, 7), "sampling_ratio": 2}
    options["coordinate_transformation_mode"] = g.one_of("half_pixel", "output_half_pixel")
    return g.add("RoiAlign", features, regions, g.add("Cast", batch, to=INT64), spatial_scale=0.5, **options)


@motif(1)
def regions(g):
    return per_row(g, pooled(g, boxes(g, g.one_of(1, 9, 40), 32)))


@motif(2)
def chosen_regions(g):
    found = boxes(g, g.one_of(1, 9, 150), 32)
    return per_row(g, pooled(g, g.add("Gather", found, chosen_rows(g, found))))


@motif(2)
def suppression(g):
    count, classes = g.one_of(1, 12, 90), g.one_of(1, 1, 3)
    found, scores = boxes(g, count, 32), fresh(g, count, classes)
    if g.chance(0.5):
        chosen = chosen_rows(g, scores)
        found, scores = g.add("Gather", found, chosen), g.add("Gather", scores, chosen)
    batched = [g.add("Unsqueeze", each, [0]) for each in (found, g.add("Transpose", scores))]
    limits = [[g.one_of(2, 10, END)], [g.one_of(0.1, 0.5)], [g.one_of(-0.3, 0.6, 9.0)]][: g.between(2, 3)]
    kept = g.add("NonMaxSuppression", *batched, *limits, center_point_box=g.one_of(0, 0, 1))
    found = g.add("Gather", found, g.add("Gather", kept, 2, axis=1))
    return per_row(g, pooled(g, found) if g.chance(0.5) else g.add("Mul", found, 0.1))


def same_shape(g, x):
    return activation(g, either_way(g, g.one_of("Add", "Mul"), x, partner(g, x)))


@motif(2)
def branch(g, x=None):
    x = x or tensor(g, 1)
    match g.between(0, 2):
        case 0:
            condition = g.one_of(g.input, g.constant)(g.chance(0.5))
        case 1:
            condition = g.add("Greater", g.add("Gather", g.add("Shape", x), 0), g.one_of(0, 3))
        case _:
            condition = g.add("Greater", g.reduce("ReduceSum", x, list(range(x.rank)), 0), 0.3)

    def arm():
        y = branch(g, x) if g.chance(0.15) else g.one_of(same_shape, same_shape, linear_of)(g, x)
        return [g.add("Concat", y, y, axis=0) if g.chance(0.3) else y, g.one_of(x, g.add("Neg", y))]

    return g.one_of(*g.several(2, "If", condition, then_branch=g.subgraph([], arm), else_branch=g.subgraph([], arm)))


@motif(2)
def loop(g):
    x, last, grows = tensor(g, 1), g.one_of(0, 2, 9), g.chance(0.3)
    trips = g.one_of(g.input(g.between(1, 4)), g.constant(3), g.add("Min", g.add("Size", x), 3), None)

    def body(step, _, carried):
        y = g.add("Tanh", g.add("Add", same_shape(g, x), g.add("Cast", step, to=FLOAT)))
        after = g.add("Concat", carried, y, axis=0) if grows else g.add("Mul", activation(g, carried), y)
        return [g.add("Less", step, last), after, y]

    # The shape of a scan output of no trips is unspecified.
    if trips and trips.array == 0:
        raise Rejected
    return g.one_of(*g.several(2, "Loop", trips, True, x, body=g.subgraph([0, True, x.array], body)))


@motif(1)
def sequence_loop(g):
    """An exported `for row in rows: found.append(...)`. A sequence is no tensor, so an If keeps it out of sight."""
    x, node = tensor(g, 2), helper.make_node
    trips, zero = g.add("Min", g.add("Gather", g.add("Shape", x), 0), 5), g.constant(0)
    body = g.subgraph([0, True], lambda step, going: [going, same_shape(g, g.add("Gather", x, step))])
    start, before, after, whole, joined, first = (g.name("sequence") for _ in range(6))
    body.node.append(node("SequenceInsert", [before, body.output.pop().name], [after]))
    body.input.append(helper.make_tensor_sequence_value_info(before, FLOAT, None))
    body.output.append(helper.make_tensor_sequence_value_info(after, FLOAT, None))
    nodes = [
        node("SequenceEmpty", [], [start]),
        node("Loop", [trips.name, g.constant(True).name, start], [whole], body=body),
        node("ConcatFromSequence", [whole], [joined], axis=0, new_axis=g.between(0, 1)),
        node("SequenceAt", [whole, zero.name], [first]),
    ]
    outputs = [helper.make_tensor_value_info(name, FLOAT, None) for name in (joined, first)]
    arms = {"then_branch": helper.make_graph(nodes, g.name("body"), [], outputs)}
    arms["else_branch"] = g.subgraph([], lambda: [x, x])
    return g.several(2, "If", g.add("Greater", trips, zero), **arms)[0]


def outputs_of(g):
    """The values that nothing reads, and in most graphs some others."""
    read, share = {name for node in g.nodes for name in reads(node)}, g.one_of(0, 0, 0.05, 0.2)
    return [name for node in g.nodes for name in node.output if name not in read or g.chance(share)]
