"""What a module does besides giving a result, so that a run of its graph can do the same."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from .._arrays import floats
from ._state import Slot, State, Value
from ._trial import Frame, Trial, refuse, span, unflatten

# PyTorch's exporter has global state, and a capture undoes whatever happens to the module meanwhile.
CAPTURING = threading.RLock()
# The mean difference from the module's own result, as a share of its mean size. It is to catch a wrong graph, not rounding.
TOLERANCE = 1e-2


def agree(results: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> bool:
    def agrees(result: Tensor, wanted: Tensor) -> bool:
        got, want = (torch.from_numpy(floats(each)).nan_to_num(0, 0, 0) for each in (result, wanted))
        allowed = tolerance * (8 if wanted.dtype is torch.bfloat16 else 1) * want.abs().sum() + 1e-7 * want.numel()
        return got.shape == want.shape and bool((got - want).abs().sum() <= allowed)

    return len(results) == len(expected) and all(map(agrees, results, expected))


def _refuse_state(module: nn.Module, sign: str) -> NoReturn:
    refuse(module, f"keeps state between calls ({sign})", "pass the state as an argument, or take it out of the module")


def _check_forgets(module: nn.Module, first: Trial, between: Trial, again: Trial) -> None:
    """`again` has the arguments of `first`, but follows the call `between`, and must not differ for that."""

    def is_same(early: Sequence[Tensor], late: Sequence[Tensor]) -> bool:
        return agree(again.values(late), first.values(early), 1e-2 * TOLERANCE)

    if again.output:
        refuse(module, again.output, "do that outside of the module and its hooks")
    for slot in first.stored | again.stored:
        early, middle, late = (trial.stored.get(slot) for trial in (first, between, again))
        if early is None and middle and late and middle.form == late.form and not late.tensors:
            continue  # The other arguments took a branch that set it.
        if not (early and late and early.form == late.form and is_same(early.tensors, late.tensors)):
            _refuse_state(module, f"{slot.name} depends on earlier calls")
        if middle and any(id(each) in again.read and not between.left(each, again) for each in middle.tensors):
            _refuse_state(module, f"it reads {slot.name} and then replaces it")
    for name, tensor in (first.overwritten | again.overwritten).items():
        # Masking or clamping a weight comes to the same every time, and so does filling a table once.
        is_settled = all(name in trial.overwritten for trial in (first, between, again)) and (
            isinstance(tensor, nn.Parameter) or between.left(tensor, again)
        )
        if not (
            is_settled and all(agree(each.values([tensor]), first.values([tensor]), 0) for each in (between, again))
        ):
            _refuse_state(module, f"it writes into {name}")
    is_repeated = agree(again.arguments, first.arguments, 1e-2 * TOLERANCE) and is_same(first.results, again.results)
    if not is_repeated or first.rest.form != again.rest.form:
        _refuse_state(module, "it gives another result when it is called again")


class _View(NamedTuple):
    """Where a tensor lies in another, which is an argument or else a result."""

    base: int
    # Shape, strides and offset. Without them, it is the other itself.
    place: tuple[Any, Any, int] | None

    def of(self, bases: Sequence[Tensor]) -> Tensor:
        base = bases[self.base]
        if self.place is None:
            return base.detach() if base.requires_grad else base
        return base.detach().as_strided(*self.place[:2], base.storage_offset() + self.place[2])


def _views(module: nn.Module, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> dict[int, _View]:
    """The results that share memory with an argument or with another result, by their index."""
    everything, views = [*arguments, *results], {}
    firsts: dict[int, int] = {}
    owners: dict[int, int] = {}
    for index, each in enumerate(everything):
        firsts.setdefault(id(each), index)
        is_whole = each.is_contiguous() and each.nbytes == each.untyped_storage().nbytes()
        if each.numel() and (index < len(arguments) or is_whole):
            owners.setdefault(each.untyped_storage().data_ptr(), index)
    for index, each in enumerate(results):
        owner = owners.get(each.untyped_storage().data_ptr())
        if owner is not None and everything[owner].dtype != each.dtype:
            refuse(module, "gives a tensor's memory as another type", "give a copy")
        if owner is not None and everything[owner] is not each:
            views[index] = _View(owner, (each.shape, each.stride(), int(each.storage_offset())))
        elif firsts[id(each)] != len(arguments) + index:
            views[index] = _View(firsts[id(each)], None)
    return views


def _overlap(first: Tensor, second: Tensor) -> bool:
    starts = [each.data_ptr() for each in (first, second)]
    ends = [each.data_ptr() + span(each) * each.element_size() for each in (first, second)]
    return first.device == second.device and max(starts) < min(ends)


class Effects:
    """Found by calling the module on two sets of arguments, in both orders. The module is left as after such calls.

    Its graph is to give the module's results, then the arguments that are `written`, and then the tensors that are `stored`.
    """

    def __init__(
        self, module: nn.Module, example: Sequence[Tensor], other: Sequence[Tensor], frame: Frame, state: State
    ) -> None:
        first, second_again = (Trial(module, each, frame, state) for each in (example, other))
        state.restore()
        second, again = (Trial(module, each, frame, state) for each in (other, example))
        _check_forgets(module, first, second, again)
        _check_forgets(module, second, first, second_again)
        if not again.results:
            raise NotImplementedError("the module gives no tensor, or none in tuples, lists and dicts")
        if again.rest.tensors:
            refuse(module, "gives tensors inside an object", "give them in tuples, lists and dicts")

        self._name, self.ways, self.frame, self._rest = type(module).__name__, again.ways, again.frame, again.rest.form
        self.result_count, self.written = len(again.results), sorted({*again.written, *second.written})
        renewed = [slot for slot in first.stored if _is_renewed(slot, second, again, state)]
        self.stored = {slot: _private(module, slot, again.stored[slot], state) for slot in renewed}
        # The rest is the same after every call. A cache is left for the module to fill, from the weights of that time.
        self._plain = {
            slot: _private(module, slot, value, state) for slot, value in first.stored.items() if value.is_plain
        }
        self._has_cache = bool(again.overwritten) or len(self.stored) + len(self._plain) < len(first.stored)
        stored = [each for slot in renewed for each in again.stored[slot].tensors]
        self._views = _views(module, again.arguments, [*again.results, *stored])
        self._constants: dict[int, Tensor] = {}
        self._forms = {slot: value.form for slot, value in (self.stored | self._plain).items()}
        # These two last only until `settle`.
        self._trials, self._try = (again, second_again), lambda: Trial(module, example, frame, state)

    def outputs(self, trial: int) -> list[Tensor] | None:
        """What the graph must give for the example, 0, or the other arguments, 1. None if it cannot be right."""
        done = self._trials[trial]
        forms = {slot: done.stored[slot].form for slot in self._forms if slot in done.stored}
        if (done.rest.form, forms) != (self._rest, self._forms):
            return None
        stored = [each for slot in self.stored for each in done.stored[slot].tensors]
        return [*done.values(done.results), *(done.arguments[index] for index in self.written), *done.values(stored)]

    def places(self) -> list[str]:
        """Where each of the stored tensors goes."""
        return [slot.name for slot, value in self.stored.items() for _ in value.tensors]

    def traced(self, arguments: Sequence[Tensor], results: list[Tensor], frame: Frame, state: State) -> list[Tensor]:
        """The same from a call by the exporter."""
        outputs = [*results, *(arguments[index] for index in self.written)]
        if any(leaf is not Tensor for leaf in frame[1]) and Value(frame[1], state).form != self._rest:
            raise NotImplementedError("it gives a number that depends on the data; give that as a tensor")
        for slot, form in self._forms.items():
            value = Value(slot.get(), state)
            if not (value.is_plain if slot in self._plain else value.form == form):
                raise NotImplementedError(f"it stores data in {slot.name} other than as tensors")
            outputs += value.tensors
        return outputs

    def settle(self, constant: Sequence[int], state: State) -> None:
        """Ends the capture. The stored tensors at these places do not depend on the arguments, so the graph leaves them out."""
        stored = [each for value in self.stored.values() for each in value.tensors]
        self._constants = {self.result_count + index: stored[index] for index in constant}
        for slot, value in self.stored.items():
            self.stored[slot] = Value(value.rebuilt([torch.empty(0) for _ in value.tensors]), state)
        if self._has_cache and self._plain:
            self._leave_out_cache_keys(state)
        del self._trials, self._try

    def _leave_out_cache_keys(self, state: State) -> None:
        """A size or a flag that describes a cache must not be set without it. That shows in the module's next result."""
        again = self._trials[0]
        for slots in (self._plain, [slot for slot in self._plain if slot in again.assigned]):
            state.restore()
            for slot in slots:
                slot.set(self._plain[slot].rebuilt([]))
            with contextlib.suppress(Exception):
                if agree(self._try().results, again.values(again.results), 1e-2 * TOLERANCE):
                    self._plain = {slot: self._plain[slot] for slot in slots}
                    return
        self._plain = {}

    def depends_on_strides(self, argument_count: int) -> bool:
        return bool(self.written) or any(view.base < argument_count for view in self._views.values())

    def apply(self, arguments: Sequence[Tensor], outputs: Sequence[Tensor]) -> Any:
        """Does what the module would have done, and gives its result."""
        for index in self.written:
            if any(_overlap(arguments[index], each) for other, each in enumerate(arguments) if other != index):
                raise NotImplementedError(
                    f"{self._name} writes into an argument that shares memory with another; pass a copy of that one"
                )
        end = self.result_count + len(self.written)
        for index, new in zip(self.written, outputs[self.result_count : end]):
            old = arguments[index].detach()
            # The graph has rounded even those doubles that it did not touch.
            old.copy_(torch.where(old.float() == new, old, new) if old.dtype is torch.float64 else new)

        values = [*outputs[: self.result_count], *outputs[end:]]
        for index, constant in self._constants.items():
            values.insert(index, constant)
        bases = [*arguments, *values]
        for index, view in self._views.items():
            values[index] = self._constants[index] if index in self._constants else view.of(bases)
        if self.stored or self._plain:
            with CAPTURING:
                self._store(values[self.result_count :])
        return unflatten(values, self.frame)

    def _store(self, tensors: list[Tensor]) -> None:
        for slot, value in (self._plain | self.stored).items():
            slot.set(value.rebuilt(tensors[: len(value.tensors)]))
            tensors = tensors[len(value.tensors) :]


def _is_renewed(slot: Slot, earlier: Trial, later: Trial, state: State) -> bool:
    """Whether every call stores new tensors or objects there, as a hook does that collects features."""
    old, new = earlier.stored.get(slot), later.stored[slot]
    if new.is_plain or (old is None and not new.tensors):
        return False
    is_kept = old is not None and (old.form, [*map(id, old.objects)]) == (new.form, [*map(id, new.objects)])
    return not (is_kept and all(earlier.left(each, later) or state.has(each) for each in new.tensors))


def _private(module: nn.Module, slot: Slot, value: Value, state: State) -> Value:
    """A copy, which later calls cannot change. Making it proves that a run can."""
    # Other objects over the same memory, so that one which the copy missed shows.
    tensors = {id(each): each if state.has(each) else each.detach() for each in value.tensors}
    wanted = [tensors[id(each)] for each in value.tensors]
    try:
        copied = Value(value.rebuilt(wanted), state)
    except (TypeError, copy.Error):
        copied = None
    if copied is None or list(map(id, copied.tensors)) != list(map(id, wanted)):
        refuse(module, f"stores an object in {slot.name} that cannot be copied", "use a local variable for it")
    return copied
