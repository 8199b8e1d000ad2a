"""Holds each CuPy correlation, splatting and separable convolution in some checkouts to plain PyTorch, with gradients.

Usage: python -m anywarp.launch check.py [--mutate] FILE_OR_FOLDER...

It imports the files that have such kernels. With --mutate it also changes each sign, comparison, number and name of each kernel
in turn, and prints the changes that were not refused. Each of those must leave the kernel's result as it was.
"""

import contextlib
import importlib.util
import inspect
import itertools
import math
import re
import sys
from pathlib import Path

import torch
from torch.nn.functional import pad

from anywarp._dropin.cupy import module, recognition, resembled, syntax

# Large enough that only some threads are tried.
HEIGHT, WIDTH = 37, 45
OTHERS = {"+": "-", "-": "+", "*": "+", "/": "%", "%": "/", "<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!="}
OTHERS |= {"&&": "||", "&": "|", "+=": "=", "min": "max", "max": "min", "floor": "ceil", "continue": "break"}


def correlation(first, second, side, stride1, stride2):
    reach = side // 2 * stride2
    padded, shifts = pad(second, [reach] * 4), range(0, 2 * reach + 1, stride2)
    planes = [(first * padded[..., y : y + HEIGHT, x : x + WIDTH]).mean(1) for y in shifts for x in shifts]
    return torch.stack(planes, 1)[..., ::stride1, ::stride1]


def splat(values, flow):
    x, y = torch.arange(WIDTH) + flow[:, :1], torch.arange(HEIGHT)[:, None] + flow[:, 1:]
    result = torch.zeros_like(values).flatten(2)
    for row, column in itertools.product((y.floor(), y.floor() + 1), (x.floor(), x.floor() + 1)):
        counts = (row >= 0) & (row < HEIGHT) & (column >= 0) & (column < WIDTH)
        shares = values * (1 - (y - row.detach()).abs()) * (1 - (x - column.detach()).abs()) * counts
        places = ((row * WIDTH + column) * counts).long().expand_as(values)
        result = result.scatter_add(2, places.flatten(2), shares.flatten(2))
    return result.view_as(values)


def sepconv(image, vertical, horizontal):
    taps = itertools.product(range(vertical.shape[1]), range(horizontal.shape[1]))
    return sum(image[..., i : i + HEIGHT, j : j + WIDTH] * vertical[:, [i]] * horizontal[:, [j]] for i, j in taps)


def cases(operator, count):
    """The inputs' shapes, the other arguments, and what the result may be, given the result."""
    maps = [(2, 3, HEIGHT, WIDTH)] * 2
    if operator == "correlation":
        for rest in [(1,), (2,)] if count == 3 else [()]:
            strides = [rest * 2] if rest else [(1, 1), (1, 2)]
            yield (
                maps,
                rest,
                lambda out, *x, s=strides: [correlation(*x, math.isqrt(out.shape[1]), *each) for each in s],
            )
    elif operator == "splatting":
        yield [maps[0], (2, 2, HEIGHT, WIDTH)], (), lambda _, *inputs: [splat(*inputs)]
    else:
        yield [(2, 3, HEIGHT + 4, WIDTH + 4), *[(2, 5, HEIGHT, WIDTH)] * 2], (), lambda _, *inputs: [sepconv(*inputs)]


def compare(function, shapes, rest, expected):
    inputs = [(3 * torch.randn(shape)).cuda().requires_grad_() for shape in shapes]
    is_modern = isinstance(inspect.getattr_static(function, "forward"), staticmethod)
    found = (function.apply if is_modern else function())(*inputs, *rest)
    wanted = min(expected(found, *inputs), key=lambda each: (each - found).abs().max())
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-3)
    given = torch.randn(found.shape).cuda()
    try:
        gradients = torch.autograd.grad(found, inputs, given)
    except NotImplementedError as error:
        return f"forward; {str(error) or 'the copy has no backward pass'}"
    pairs = [pair for pair in zip(gradients, torch.autograd.grad(wanted, inputs, given), strict=True) if pair[0].any()]
    for pair in pairs:
        torch.testing.assert_close(*pair, rtol=1e-4, atol=1e-3)
    return f"forward, {len(pairs)} of {len(inputs)} gradients"


def mutate(source, name, launch):
    original = recognition.recognise(source, name, launch)
    tokens, count = syntax._tokens(source), 0
    for at in range(tokens.index("{"), len(tokens)):
        token = tokens[at]
        sibling = re.sub(r"[XY]$", lambda axis: "XY"[axis[0] == "X"], token)
        others = [str(int(token) + 1)] if token.isdecimal() else [OTHERS.get(token, sibling)]
        for other in set(others) - {token}:
            count += 1
            with contextlib.suppress(syntax.Refusal):
                verdict = recognition.recognise(" ".join([*tokens[:at], other, *tokens[at + 1 :]]), name, launch)
                how = "" if verdict[1:] == original[1:] else "   (in another mode)"
                print("   ", *tokens[at - 9 : at], f"[{token} -> {other}]", *tokens[at + 1 : at + 7], how)
    print(f"  {name}: {count} changes were tried")


def check(file, operator, launches):
    spec = importlib.util.spec_from_file_location("copy_of_kernels", file)
    loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    functions = [
        each for each in vars(loaded).values() if inspect.isclass(each) and torch.autograd.Function in each.__bases__
    ]
    for case in cases(operator, len(inspect.signature(functions[0].forward).parameters) - 1):
        print(f"{file}: {operator}{case[1] or ''}: {compare(functions[0], *case)}", flush=True)
    for launch in launches.values():
        mutate(*launch)
    launches.clear()


def main(arguments):
    launches, failures = {}, 0
    if "--mutate" in arguments:
        module.recognise = lambda *launch: (launches.update({launch[1]: launch}), recognition.recognise(*launch))[1]
    paths = [Path(each) for each in arguments if each != "--mutate"]
    files = [file for path in paths for file in ([path] if path.is_file() else sorted(path.rglob("*.py")))]
    known = [(file, operator) for file in files for operator in resembled(file.read_text(errors="replace"))[:1]]
    for file, operator in known:
        try:
            check(file, operator, launches)
        except Exception as error:  # noqa: BLE001
            failures += 1
            print(f"{file}: FAILED: {error!r}")
    return __doc__ if not known else int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
