"""Compiles the modules that a script moves to CUDA. Nothing is stored in the modules themselves."""

from __future__ import annotations

import atexit
import functools
import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .._devices import device
from ..torch._backend import follow_eager_mode, with_own_cache
from .card.memory import names_card
from .card.mode import placed
from .notes import say, say_once
from .tracing import teach_old_habits

# Compiling is per function, and one `forward` often serves many layers, in training and in evaluation.
_RECOMPILATIONS = 64


def _call(module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
    return module._call_impl(*arguments, **keywords)


class _Compiler(logging.Filter):
    """It is also the attribute through which every module's call looks for a compiled form."""

    def __init__(self, name: str) -> None:
        super().__init__()
        from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy
        from torch.utils.weak import WeakIdKeyDictionary

        from ..torch._compile.usage import WATCHING, Usage

        self._device, self._usage, self._process = name, Usage(), os.getpid()
        self._graphs, self._has_failed = 0, False
        # Each with its compiled call, once it has been called.
        self.moved = WeakIdKeyDictionary()
        self._calls: dict[Any, Callable[..., Any]] = {}
        # The name of the outermost module that this thread is in.
        self._inside = threading.local()
        WATCHING.append(self._usage)
        atexit.register(self._report)
        config: Any = torch._dynamo.config
        config.suppress_errors, config.recompile_limit = True, _RECOMPILATIONS
        config.accumulated_recompile_limit = 16 * _RECOMPILATIONS
        logger = logging.getLogger("torch._dynamo.convert_frame")
        if "TORCH_LOGS" not in os.environ:
            logging.getLogger("torch._dynamo").setLevel(logging.ERROR)
            logger.setLevel(logging.WARNING)
            logger.addFilter(self)
        set_code_exec_strategy(_Compiler.__get__.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
        setattr(nn.Module, "_compiled_call_impl", self)  # noqa: B010

    def __get__(self, module: nn.Module | None, _: type) -> Callable[..., Any] | None:
        # A trace is to record the module itself.
        is_traced = torch._C._get_tracing_state() is not None or torch.compiler.is_compiling()
        if module is None or is_traced or os.getpid() != self._process or module not in self.moved:
            return None
        if not getattr(self._inside, "name", None):
            return functools.partial(self._run, module)
        # This is called from code that the compiler gave up on. It would take up any function again but PyTorch's own.
        return (
            functools.partial(self._compiled(module), module) if type(module).__module__.startswith("torch.") else None
        )

    def _compiled(self, module: nn.Module) -> Callable[..., Any]:
        """Modules that are alike share it. It has its own code object, since PyTorch keeps what it has compiled with that."""
        if self.moved[module] is None:
            kind = (
                type(module).__name__,
                *(each.shape for each in module.parameters() if not nn.parameter.is_lazy(each)),
            )
            if kind not in self._calls:
                own = with_own_cache(_call, type(module).__name__)
                self._calls[kind] = torch.compile(own, backend=self._backend)
            self.moved[module] = self._calls[kind]
        call: Callable[..., Any] = self.moved[module]
        return call

    def _run(self, module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        self._inside.name = type(module).__name__
        try:
            if self.moved[module] is None:
                say_once(f"compiling {self._inside.name} for {self._device}")
            return self._compiled(module)(module, *arguments, **keywords)
        finally:
            self._inside.name = None

    def _backend(self, graph: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
        compiled = self._compile(graph, examples)
        return lambda *inputs: placed(compiled(*inputs), [each for each in inputs if torch.is_tensor(each)], None)

    def _compile(self, graph: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
        from ..torch._compile.backend import compile_graph

        self._graphs += 1
        if not sys.stderr.isatty():
            return compile_graph(graph, examples)
        line = f"anywarp: compiling graph {self._graphs}, which has {len(graph.graph.nodes)} operations"
        print(line, end="\r", file=sys.stderr, flush=True)
        try:
            return compile_graph(graph, examples)
        finally:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)

    def filter(self, record: logging.LogRecord) -> bool:
        """PyTorch would print a traceback for each function that it gives up on."""
        if record.levelno >= logging.WARNING and not self._has_failed:
            error = getattr(sys.exc_info()[1], "inner_exception", sys.exc_info()[1])
            self._has_failed, cause = True, str(error or record.getMessage()).strip().partition("\n")[0]
            say(
                f"a part of {getattr(self._inside, 'name', 'a model')} runs in PyTorch, since compiling failed: {cause}"
            )
        return record.levelno < logging.WARNING

    def _report(self) -> None:
        if os.getpid() == self._process and self._graphs:
            ours, theirs = self._usage.in_engine / 1e9, sum(self._usage.in_torch.values()) / 1e9
            say(
                f"{ours:.3g} GFLOP ran in anywarp on {self._device}; the compiled graphs left "
                f"{theirs:.3g} GFLOP ({1 - self._usage.share():.1%}) to PyTorch"
            )


@functools.cache
def _compiler(only_for_gpus: bool) -> _Compiler | None:
    name, backend, _ = device("auto").best()
    if only_for_gpus and backend == "cpu":
        return None
    try:
        follow_eager_mode()
        teach_old_habits()
        return _Compiler(f"{name} ({backend})")
    # A torch that is too old, or a later one whose private parts have changed.
    except (ImportError, AttributeError) as error:
        say(f"only the custom operators run in anywarp: {error}")
        return None


def compile_moved_modules(*, only_for_gpus: bool) -> None:
    def note(root: nn.Module, is_on_card: bool | None) -> None:
        if is_on_card is None or not (is_on_card or _compiler.cache_info().currsize):
            return
        compiler = _compiler(only_for_gpus)
        # A wrapper calls the module that it holds, and one without weights has too little work.
        wrappers = nn.DataParallel, nn.parallel.DistributedDataParallel, torch.jit.ScriptModule
        for module in root.modules() if compiler else []:
            assert compiler is not None
            if not is_on_card:
                compiler.moved.pop(module, None)
            elif not isinstance(module, wrappers) and next(module.parameters(), None) is not None:
                compiler.moved.setdefault(module, None)

    def watch(name: str, destination: Callable[..., bool | None]) -> None:
        move = getattr(nn.Module, name)

        @functools.wraps(move)
        def moved(module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
            note(module, destination(*arguments, **keywords))
            return move(module, *arguments, **keywords)

        setattr(nn.Module, name, moved)

    watch("cuda", lambda *_, **__: True)
    watch("cpu", lambda: False)
    watch("to", lambda *arguments, device=None, **_: names_card(arguments[0] if arguments else device))
