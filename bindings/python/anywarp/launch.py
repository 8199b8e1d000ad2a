"""usage: python -m anywarp.launch SCRIPT [ARGUMENT...]
       python -m anywarp.launch -m MODULE [ARGUMENT...]

Runs a script with anywarp's modules in place of compiled CUDA extensions. If torch has no usable CUDA, whatever asks for
CUDA gets the CPU.
"""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys

from . import install

__all__: list[str] = []


def _prepare() -> str:
    install()
    if importlib.util.find_spec("torch") is None:
        return "torch is not installed"
    from ._probe import cuda_failure
    from .torch import _old_functions, _without_cuda

    _old_functions.revive()
    failure = cuda_failure()
    if failure is None:
        return "torch's CUDA works, and is left as it is"
    _without_cuda.redirect()
    return f"torch has no usable CUDA ({failure}), so .cuda(), CUDA checkpoints and is_cuda guards go to the CPU"


def _main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    is_module = arguments[:1] == ["-m"]
    arguments = arguments[is_module:]
    if not arguments or not (is_module or os.path.exists(arguments[0])):
        print(f"error: there is no script {arguments[0]!r}" if arguments else __doc__, file=sys.stderr)
        return 2
    print(f"anywarp: drop-in modules and old-style autograd Functions are on; {_prepare()}", file=sys.stderr)
    sys.argv = arguments
    if is_module:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    else:
        # As `python SCRIPT` has it.
        sys.path[:] = [os.path.dirname(os.path.realpath(arguments[0])), *sys.path[sys.path[0] == os.getcwd() :]]
        runpy.run_path(arguments[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
