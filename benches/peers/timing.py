"""Chooses a peer's fastest formulation, and times several sides in turns."""

import ctypes
import platform
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

from problem import BenchmarkError, Call, Formulations, Problem, check
from report import figure

# Runs a case so many times, and gives the milliseconds of each.
Side = Callable[[int], list[float]]

TURN_MS = 300
# A turn's answers must fit in a pipe.
MOST_CALLS = 1000


def keep_freed_memory() -> None:
    """Spares the peers the page faults of large tensors, as the allocators that PyTorch recommends would."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)


def settle() -> None:
    """Waits for the peers' threads to sleep. They spin for a while after a call, which speeds up the next one."""
    pause = 0.03
    for _ in range(200):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 20:
            return
    raise BenchmarkError("a peer's idle threads keep spinning; unset OMP_WAIT_POLICY and KMP_BLOCKTIME")


def side_of(call: Call) -> Side:
    def once() -> float:
        start = time.perf_counter()
        call()
        return 1000 * (time.perf_counter() - start)

    return lambda count: [once() for _ in range(count)]


def turn(side: Side) -> float:
    """The median of a burst of calls, without those that warm the caches and wake the threads."""
    settle()
    times = side(1)
    while (left := TURN_MS - sum(times)) > 0 and len(times) < MOST_CALLS:
        times += side(min(int(left / times[-1]) + 1, MOST_CALLS - len(times)))
    return statistics.median(times[(len(times) + 2) // 4 :])


def fastest(peer: str, formulations: Formulations, problem: Problem, tolerance: float | None) -> tuple[str, Side]:
    """Checks every formulation against anywarp's output, and keeps the quickest."""
    best: tuple[float, str, Side] | None = None
    for name, call in formulations:
        what, result = f"{problem.case}: {peer}, {name}", call()
        agreement = "" if tolerance is None else f", off by {check(what, result, problem.output, tolerance):.0e}"
        side = side_of(call)
        ms = turn(side)
        # A close contender gets a second turn, in case the first met a busy spell.
        if best is not None and best[0] < ms < 2 * best[0]:
            ms = min(ms, turn(side))
        print(f"{what}: {figure(ms)} ms{agreement}", file=sys.stderr)
        if best is None or ms < best[0]:
            best = (ms, name, side)
    assert best is not None
    return best[1:]


def alternate(turns: list[Callable[[], float]], rounds: int) -> list[list[float]]:
    """Each side's time in each round. Taking turns lets a busy spell hit all, and the order alternates."""
    times: list[list[float]] = [[] for _ in turns]
    order = list(range(len(turns)))
    for _ in range(rounds):
        for index in order:
            times[index].append(turns[index]())
        order.reverse()
    return times


def interleave(sides: list[Side], rounds: int) -> list[list[float]]:
    return alternate([partial(turn, side) for side in sides], rounds)
