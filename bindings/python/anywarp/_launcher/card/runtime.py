"""The rest of `torch.cuda`: streams, events, properties, memory, random numbers and autocast."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .memory import on_cpu


class Event:
    """Work is done when its call returns, so an event is a reading of the clock."""

    device = torch.device("cuda", 0)

    def __init__(self, enable_timing: bool = False, *_: Any, **__: Any) -> None:
        self._time: float | None = None

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        if self._time is None or end_event._time is None:
            raise RuntimeError("both events must be recorded before the time between them is asked for")
        return 1000 * (end_event._time - self._time)

    def query(self) -> bool:
        return True

    def synchronize(self, *_: Any, **__: Any) -> None:
        pass

    wait = synchronize


class Stream(contextlib.nullcontext):  # type: ignore[type-arg]
    """All are the same one, which is always idle."""

    device, cuda_stream, priority = Event.device, 0, 0
    query = Event.query
    synchronize = wait_event = wait_stream = Event.synchronize

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream)

    def __hash__(self) -> int:
        return 0

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event


class _AnyCard(contextlib.nullcontext):  # type: ignore[type-arg]
    """For `torch.cuda.device`, which torch also uses as a type."""

    idx = -1

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()


def _host_memory() -> int:
    """Windows has no `sysconf`, and gets a common card's 8 GiB."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8 << 30


@dataclasses.dataclass(frozen=True)
class _Properties:
    name: str = "CPU"
    # Old enough that scripts do not look for FlashAttention.
    major: int = 7
    minor: int = 5
    total_memory: int = _host_memory()
    multi_processor_count: int = os.cpu_count() or 1
    max_threads_per_multi_processor: int = 1024
    uuid: str = "00000000-0000-0000-0000-000000000000"
    gcnArchName: str = name
    warp_size: int = 32
    is_integrated: int = 0
    is_multi_gpu_board: int = 0


class _GeneratorType(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class Generator(torch._C.Generator, metaclass=_GeneratorType):
    def __new__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator(on_cpu(device))


_is_host_seeded = False


def _seeder() -> Callable[[int], None]:
    """The card draws from the CPU's generator. Once `torch.manual_seed` has seeded that, a seed for the card alone must not
    restart it, or the host's shuffling would repeat."""

    def manual_seed(seed: int) -> None:
        global _is_host_seeded
        _is_host_seeded |= sys._getframe(1).f_globals.get("__name__") == "torch.random"
        if not _is_host_seeded:
            torch.default_generator.manual_seed(int(seed))

    return manual_seed


def _set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    """A real card's state, as in a checkpoint, means nothing to the CPU's generator."""
    if new_state.shape == torch.get_rng_state().shape:
        torch.set_rng_state(new_state)


def _set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    for state in new_states[:1]:
        _set_rng_state(state)


def _returning(value: object) -> Callable[..., object]:
    """A new function each time, since torch's compiler tells them apart by identity."""
    return lambda *_, **__: value


def _answers() -> dict[str, object]:
    card = _Properties()
    nothing = """init set_device set_stream synchronize empty_cache ipc_collect set_per_process_memory_fraction
        reset_peak_memory_stats reset_accumulated_memory_stats reset_max_memory_allocated reset_max_memory_cached"""
    zero = """current_device utilization memory_allocated max_memory_allocated memory_reserved max_memory_reserved
        memory_cached max_memory_cached"""
    return {
        **dict.fromkeys(nothing.split()),
        **dict.fromkeys(zero.split(), 0),
        **dict.fromkeys(["current_stream", "default_stream"], Stream()),
        "get_device_name": card.name,
        "get_device_properties": card,
        "get_device_capability": (card.major, card.minor),
        "mem_get_info": (card.total_memory, card.total_memory),
        "memory_summary": "The card is the CPU, whose memory is not counted.",
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
    }


def install() -> None:
    # From 2.2 to 2.5, importing the compiler asserts this.
    for name, kind in [("_StreamBase", Stream), ("_EventBase", Event)]:
        base = getattr(sys.modules.get("torch._streambase"), name, None)
        if hasattr(base, "register"):
            base.register(kind)  # type: ignore[union-attr]
    members = dict(
        {name: _returning(answer) for name, answer in _answers().items()},
        Event=Event,
        Stream=Stream,
        stream=lambda stream: contextlib.nullcontext(),
        device=_AnyCard,
        device_of=type("device_of", (_AnyCard,), {}),
        memory_stats=lambda device=None: collections.defaultdict(int),
        manual_seed=_seeder(),
        manual_seed_all=_seeder(),
        initial_seed=lambda: torch.initial_seed(),
        get_rng_state=lambda device=None: torch.get_rng_state(),
        get_rng_state_all=lambda: [torch.get_rng_state()],
        set_rng_state=_set_rng_state,
        set_rng_state_all=_set_rng_state_all,
    )
    vars(torch.cuda).update(members)
    for part in (torch.cuda.memory, torch.cuda.random, torch.cuda.streams):
        vars(part).update({name: members[name] for name in members.keys() & vars(part)})
    vars(torch.cuda.nvtx).update({name: _returning(0) for name in ("range_push", "range_pop", "mark")})
    vars(torch)["Generator"] = Generator
    # Autocast is then on, though it casts nothing on the CPU. GradScaler works there from torch 2.3, which moved it.
    vars(torch.cuda.amp.common)["amp_definitely_not_available"] = _returning(False)
    # This is how `custom_fwd` gives a Function the type that it asks for.
    if cast := vars(torch.amp.autocast_mode).get("_cast"):
        vars(torch.amp.autocast_mode)["_cast"] = lambda value, place, dtype: cast(value, on_cpu(place), dtype)
    warnings.filterwarnings("ignore", r"'pin_memory' argument is set as true|torch\.cuda\.amp\.GradScaler is enabled")
