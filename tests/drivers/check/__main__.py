"""Checks the stand-in CUDA driver with PTX from NVRTC, so that it cannot share a misreading with our translator.

Usage: python3 tests/drivers/check STAND_IN LIBNVRTC DIR   where DIR is from `cargo run --example emit -- ptx DIR`.
Every instruction in DIR must be among those that were checked.
"""

import math
import os
import re
import struct
import sys
import tempfile
from itertools import product
from operator import eq, ge, gt, le, lt, ne
from pathlib import Path

from nvidia import Card, DriverError, compile_to_ptx

NAN, INF, WORD = math.nan, math.inf, 2**32
VALUES = {
    "unsigned": [0, 1, 5, 31, 2**31, WORD - 1],
    "int": [0, 1, -1, 7, -9, 2**31 - 1, -(2**31)],
    "float": [0.0, 0.5, -1.5, 2.5, 1 + 2**-12, -(1 + 2**-11), 3e9, -1e10, INF, NAN],
}
RELATIONS = {"<": lt, "<=": le, ">": gt, ">=": ge, "==": eq, "!=": ne}


def bits(value):
    return struct.unpack("I", struct.pack("f", value))[0] if isinstance(value, float) else int(value) % WORD


def real(word):
    return struct.unpack("f", struct.pack("I", word))[0]


def whole(rounding):
    return lambda a, b, c: float(rounding(a)) if math.isfinite(a) else a


def saturated(low, high):
    return lambda a, b, c: 0 if math.isnan(a) else int(min(max(a, low), high))


def extreme(pick):
    return lambda a, b, c: pick((value for value in (a, b) if not math.isnan(value)), default=NAN)


def comparisons(kind, relations):
    return [(kind, f"a {name} b", lambda a, b, c, name=name: RELATIONS[name](a, b)) for name in relations.split()]


# The operands' type, an expression in C, and its value, or None where C leaves that open. `near` allows rounding.
EXPRESSIONS = [
    *comparisons("unsigned", "< <= > >="),
    *comparisons("int", "< <= > >= =="),
    *comparisons("float", "< <= > >= == !="),
    ("unsigned", "a < b ? c : a", lambda a, b, c: c if a < b else a),
    ("float", "a < b ? c : a", lambda a, b, c: c if a < b else a),
    ("unsigned", "a + b - c", lambda a, b, c: a + b - c),
    ("unsigned", "a * b", lambda a, b, c: a * b),
    ("unsigned", "__umulhi(a, b)", lambda a, b, c: a * b // WORD),
    ("unsigned", "a / b", lambda a, b, c: a // b if b else None),
    ("unsigned", "a % b", lambda a, b, c: a % b if b else None),
    ("unsigned", "(a << b) ^ (c >> b)", lambda a, b, c: (a << b) ^ (c >> b) if b < 32 else None),
    ("unsigned", "(a & b) | c", lambda a, b, c: a & b | c),
    ("unsigned", "min(a, max(b, c))", lambda a, b, c: min(a, max(b, c))),
    ("unsigned", "(float)a", lambda a, b, c: float(a)),
    ("unsigned", "(a < b) & (b != c)", lambda a, b, c: a < b != c),
    ("unsigned", "(a < b) | (b == c)", lambda a, b, c: a < b or b == c),
    ("unsigned", "(a < b) != (b < c)", lambda a, b, c: (a < b) != (b < c)),
    ("int", "a / b", lambda a, b, c: int(a / b) if b and a / b < 2**31 else None),
    ("int", "a % b", lambda a, b, c: int(math.fmod(a, b)) if b and a / b < 2**31 else None),
    ("int", "a >> b", lambda a, b, c: a >> b if 0 <= b < 32 else None),
    ("int", "min(abs(a), max(b, c))", lambda a, b, c: min(abs(a), max(b, c)) if a > -(2**31) else None),
    ("int", "(float)a", lambda a, b, c: float(a)),
    ("float", "a + b", lambda a, b, c: a + b),
    ("float", "a - b", lambda a, b, c: a - b),
    ("float", "a * b", lambda a, b, c: a * b),
    ("float", "fmaf(a, b, c)", lambda a, b, c: a * b + c),
    ("float", "-fabsf(a)", lambda a, b, c: -abs(a)),
    ("float", "fminf(a, b)", extreme(min)),
    ("float", "fmaxf(a, b)", extreme(max)),
    ("float", "floorf(a)", whole(math.floor)),
    ("float", "ceilf(a)", whole(math.ceil)),
    ("float", "rintf(a)", whole(round)),
    ("float", "truncf(a)", whole(math.trunc)),
    ("float", "__float2int_rz(a)", saturated(-(2**31), 2**31 - 1)),
    ("float", "__float2uint_rz(a)", saturated(0, WORD - 1)),
    ("float", "__fsqrt_rn(a)", lambda a, b, c: math.sqrt(a) if a >= 0 else NAN),
    ("float", "near(a / b)", lambda a, b, c: a / b if b else None),
    ("float", "near(rsqrtf(a))", lambda a, b, c: a**-0.5 if a > 0 else None),
    ("float", "near(exp2f(a))", lambda a, b, c: 2.0**a if a < 100 else None),
    ("float", "near(__log2f(a))", lambda a, b, c: math.log2(a) if a > 0 else None),
]

MISTAKES = {
    "reads_past_the_end": "outside a block",
    "writes_before_the_start": "outside a block",
    "misaligns": "not aligned",
    "overruns_shared_memory": "outside a block",
    "reads_unwritten_shared_memory": "before it is written",
    "reads_before_a_barrier": "race",
    "writes_before_a_barrier": "race",
    "leaves_threads_behind": "only some threads",
    "leaves_a_warp_behind": "only some warps",
}


def source():
    text = Path(__file__).with_name("kernels.cu").read_text() + "#define near(x) (x)\n"
    for index, (kind, expression, _) in enumerate(EXPRESSIONS):
        text += f"""KERNEL(expression_{index}, {kind}) {{
            unsigned i = threadIdx.x;
            {kind} a = in[3 * i], b = in[3 * i + 1], c = in[3 * i + 2];
            auto result = +({expression});
            ((decltype(result)*)out)[i] = result;
        }}\n"""
    return text


def check_expressions(card):
    for index, (kind, expression, expected) in enumerate(EXPRESSIONS):
        values = [real(bits(value)) if kind == "float" else value for value in VALUES[kind]]
        triples = list(product(values, repeat=3))
        words = [bits(value) for triple in triples for value in triple]
        results = card.run(f"expression_{index}", (1, 1), len(triples), words, len(triples))
        for triple, got in zip(triples, results, strict=True):
            want = expected(*triple)
            if isinstance(want, float):
                close = math.isclose(real(got), real(bits(want)), rel_tol=3e-7 * expression.startswith("near"))
                right = close or (math.isnan(want) and math.isnan(real(got)))
            else:
                right = want is None or got == bits(want)
            assert right, f"{expression} of {triple} is {got:#x}, not {want}"


def check_programs(card):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    def floats(values):
        return [bits(float(value)) for value in values]

    places = [200_000 + 1000 * block + thread for block in range(6) for thread in range(40)]
    assert card.run("places", (3, 2), 40, [0], 240) == places
    assert card.run("collatz", (1, 1), 70, list(range(70)), 70) == [WORD - 1, *map(steps, range(1, 70))]
    assert card.run("reduce", (1, 1), 128, floats(range(128)), 1) == floats([127 * 64])
    powers = floats(1.5**n if n % 2 else 7 for n in range(9))
    assert card.run("powers", (1, 1), 9, list(range(9)), 9, bits(1.5), 7) == powers
    for kernel, count in [("quads", 256), ("pairs", 128)]:
        assert card.run(kernel, (1, 1), 64, floats(range(count)), count) == floats(range(2 * count - 2, -1, -2))


def check_halves(card):
    def rounded(value):
        return struct.unpack("e", struct.pack("e", value))[0]

    def packed(values):
        return list(struct.unpack(f"{len(values) // 2}I", struct.pack(f"{len(values)}e", *values)))

    values = [rounded((-1.7) ** (index - 40)) for index in range(56)]
    tripled = [3 * value for value in values]
    assert card.run("halves", (1, 1), 56, packed(values), 28) == packed(tripled)
    assert card.run("quads_of_halves", (1, 1), 14, packed(values), 28) == packed([tripled[i ^ 3] for i in range(56)])
    assert card.run("butterfly", (1, 1), 64, list(range(64)), 64) == [thread ^ 5 for thread in range(64)]
    cells = [float(index**2 % 37 - 18) for index in range(512)]
    sums = [
        1 + sum(cells[16 * i + k] * cells[256 + 16 * k + j] for k in range(16)) for i in range(16) for j in range(16)
    ]
    assert card.run("product", (1, 1), 32, list(map(bits, cells)), 256) == list(map(bits, sums))


def check_mistake(card, kernel, words):
    """It must fail, and say why on standard error."""
    with tempfile.TemporaryFile() as said:
        ours = os.dup(2)
        os.dup2(said.fileno(), 2)
        try:
            card.run(kernel, (1, 1), 64, list(range(64)), 64)
        except DriverError:
            said.seek(0)
            complaint = said.read().decode()
        else:
            complaint = "nothing"
        finally:
            os.dup2(ours, 2)
    assert words in complaint, f"of {kernel}, the stand-in said {complaint}"


def opcodes(ptx):
    return set(re.findall(r"^\s+(?:@!?%p\d+ )?([a-z][\w.]*)\s*[^(:\n]*;", ptx, re.MULTILINE))


def main():
    stand_in, nvrtc, folder = map(Path, sys.argv[1:])
    ptx = compile_to_ptx(nvrtc, source())
    # A fault ends a card, so each mistake has its own.
    os.environ["STAND_IN_CUDA"] = "cards=" + "+".join(["86"] * (1 + len(MISTAKES)))
    card = Card(stand_in, 0, ptx)
    check_expressions(card)
    check_programs(card)
    half_ptx = compile_to_ptx(nvrtc, Path(__file__).with_name("half.cu").read_text(), 80)
    check_halves(Card(stand_in, 0, half_ptx))
    for ordinal, (kernel, words) in enumerate(MISTAKES.items(), 1):
        check_mistake(Card(stand_in, ordinal, ptx), kernel, words)

    shipped = set().union(*(opcodes(path.read_text()) for path in folder.glob("*.ptx")))
    assert shipped, f"{folder} has no PTX"
    missing = shipped - opcodes(ptx + half_ptx)
    assert not missing, f"NVRTC's PTX has no {sorted(missing)}"
    print(
        f"the stand-in runs NVRTC's PTX, with all {len(shipped)} instructions of ours, and finds {len(MISTAKES)} mistakes"
    )


main()
