"""usage: python -m anywarp.launch [--accelerate auto|always|never] SCRIPT [ARGUMENT...]
       python -m anywarp.launch [--accelerate auto|always|never] -m MODULE [ARGUMENT...]

Runs a script with anywarp's modules in place of compiled CUDA extensions. If torch has no usable CUDA, whatever asks for
CUDA gets the CPU.

--accelerate says when the modules that the script moves to CUDA are compiled, and so run in anywarp's engine. With `auto`, the
default, they are if torch has no usable CUDA and anywarp has a GPU.
"""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
import types

from ._launched import prepare
from ._probe import cuda_failure

__all__: list[str] = []


def _prepare(accelerate: str) -> str:
    has_torch = importlib.util.find_spec("torch") is not None
    failure = cuda_failure() if has_torch else None
    version = str(sys.modules["torch"].__version__) if failure else ""
    if version and [int(number) for number in version.split(".")[:2]] < [1, 13]:
        sys.exit(f"error: without CUDA, the launcher needs torch 1.13 or later, but this is {version}")
    prepare(has_torch, failure is None, accelerate)
    if failure is None:
        return "torch's CUDA works, and is left as it is" if has_torch else "torch is not installed"
    return f"torch has no usable CUDA ({failure}), so .cuda(), CUDA checkpoints and is_cuda guards go to the CPU"


def _run_script(path: str) -> None:
    """As `python SCRIPT` does. `runpy.run_path` would take `__main__` away before threads and exit handlers have run."""
    sys.path[:] = [os.path.dirname(os.path.realpath(path)), *sys.path[sys.path[0] == os.getcwd() :]]
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    script.__file__ = os.path.abspath(path)
    with open(path, "rb") as file:
        code = compile(file.read(), script.__file__, "exec", dont_inherit=True)
    exec(code, vars(script))  # noqa: S102


def _main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    accelerate = "auto"
    if arguments[:1] and arguments[0].partition("=")[0] == "--accelerate":
        _, accelerate, *arguments = [
            *arguments[0].split("=", 1),
            *arguments[1:],
            *[""] * (arguments == ["--accelerate"]),
        ]
        if accelerate not in ("auto", "always", "never"):
            print(f"error: --accelerate takes auto, always or never, not {accelerate!r}", file=sys.stderr)
            return 2
    is_module = arguments[:1] == ["-m"]
    arguments = arguments[is_module:]
    if not arguments or not (is_module or os.path.isfile(arguments[0])):
        print(f"error: there is no script {arguments[0]!r}" if arguments else __doc__, file=sys.stderr)
        return 2
    print(f"anywarp: drop-in modules and old-style autograd Functions are on; {_prepare(accelerate)}", file=sys.stderr)
    sys.argv = arguments
    if is_module:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    else:
        _run_script(arguments[0])
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
