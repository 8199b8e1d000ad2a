"""usage: python -m anywarp.launch [OPTION...] SCRIPT [ARGUMENT...]
       python -m anywarp.launch [OPTION...] -m MODULE [ARGUMENT...]

Runs a script with anywarp's modules in place of compiled CUDA extensions. If torch has no usable CUDA, the script sees one
card, whose tensors are on the CPU.

  --accelerate auto|always|never   When the modules that the script moves to CUDA are compiled, and so run in anywarp's
                                   engine. With auto, they are if torch has no usable CUDA and anywarp has a GPU.
  --align-corners auto|true|false  For calls of grid_sample and affine_grid that leave it out. It was true before torch 1.3.
                                   With auto, code that is known to be that old gets true, and other calls are named.
  --card shown|hidden              With hidden, torch.cuda.is_available() is false, so a script that can choose takes the CPU.

The first value of each is the default.
"""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
import types

from ._launcher.notes import CHOICES, say
from ._launcher.process import Settings, prepare
from ._probe import cuda_failure

__all__: list[str] = []

_OPTIONS = {
    "--accelerate": ("auto", "always", "never"),
    "--align-corners": ("auto", "true", "false"),
    "--card": ("shown", "hidden"),
}


class _Misuse(Exception):
    pass


def _parse(arguments: list[str]) -> tuple[dict[str, str], bool, list[str]]:
    """The options, whether a module is to be run, and the script's own `argv`."""
    options, rest = {name: values[0] for name, values in _OPTIONS.items()}, list(arguments)
    while rest and rest[0].startswith("-") and rest[0] != "-m":
        name, has_value, value = rest.pop(0).partition("=")
        if name not in _OPTIONS:
            raise _Misuse(f"the launcher has no option {name!r}. The script's own go after its name")
        if not has_value and rest:
            value = rest.pop(0)
        if value not in _OPTIONS[name]:
            *others, last = _OPTIONS[name]
            raise _Misuse(f"{name} takes {', '.join(others)} or {last}, not {value!r}")
        options[name] = value
    is_module = rest[:1] == ["-m"]
    command = rest[1:] if is_module else rest
    if not command:
        raise _Misuse(f"no script was named\n\n{__doc__}")
    if not is_module and not os.path.isfile(command[0]):
        raise _Misuse(f"there is no script {command[0]!r}")
    return options, is_module, command


def _prepare(options: dict[str, str]) -> str:
    """Returns what became of CUDA."""
    has_torch = importlib.util.find_spec("torch") is not None
    failure = cuda_failure() if has_torch else None
    version = str(sys.modules["torch"].__version__) if failure else ""
    if version and [int(number) for number in version.split(".")[:2]] < [1, 13]:
        sys.exit(f"error: without CUDA, the launcher needs torch 1.13 or later, but this is {version}")
    shows_card = options["--card"] == "shown"
    prepare(Settings(has_torch, failure is None, shows_card, options["--accelerate"], options["--align-corners"]))
    if failure is None:
        return "torch's CUDA works, and is left as it is" if has_torch else "torch is not installed"
    outcome = "the script sees one card, whose tensors are on" if shows_card else "whatever asks for it gets"
    return f"torch has no usable CUDA ({failure}), so {outcome} the CPU"


def _run_script(path: str) -> None:
    """As `python SCRIPT` does. `runpy.run_path` would take `__main__` away before threads and exit handlers have run."""
    sys.path[:] = [os.path.dirname(os.path.realpath(path)), *sys.path[sys.path[0] == os.getcwd() :]]
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    script.__file__ = os.path.abspath(path)
    with open(path, "rb") as file:
        code = compile(file.read(), script.__file__, "exec", dont_inherit=True)
    exec(code, vars(script))  # noqa: S102


def _advise_on_failure() -> None:
    """If the script dies for want of an extension or on its CUDA path, what to do follows its traceback."""
    show = sys.excepthook

    def show_and_advise(kind: type[BaseException], error: BaseException, trace: types.TracebackType | None) -> None:
        from ._repository import advice

        show(kind, error, trace)
        if text := advice(error):
            print(text, file=sys.stderr)
        if CHOICES and isinstance(error, Exception) and not isinstance(error, OSError):
            say(f"{CHOICES[0]} saw a card. If the script also has a CPU path, the launcher's --card hidden chooses it")

    sys.excepthook = show_and_advise


def _main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    try:
        options, is_module, sys.argv = _parse(arguments)
    except _Misuse as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    say(f"drop-in modules and old-style autograd Functions are on; {_prepare(options)}")
    _advise_on_failure()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        _run_script(sys.argv[0])
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
