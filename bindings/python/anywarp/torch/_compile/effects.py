"""What a forward pass does besides giving new tensors. An autograd node can do none of it, so it is done around the node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

_BASES = {
    "is_input": "argument",
    "alias_of_input": "argument",
    "alias_of_intermediate_base_is_user_output": "result",
    "alias_of_intermediate": "hidden",
    "alias_of_intermediate_save_as_output": "hidden",
}


class Effects(NamedTuple):
    # The arguments that it writes into, without a gradient and with one.
    written: frozenset[int]
    overwritten: tuple[int, ...]
    # For each result that is a view, the kind and the number of its base.
    bases: tuple[tuple[str, int] | None, ...]
    is_random: bool

    @staticmethod
    def of(facts: Any, argument_count: int, is_random: bool) -> Effects | None:
        """From AOTAutograd's findings. None if it does more, such as reshaping an argument."""
        changed = {at: each for at, each in enumerate(facts.input_info) if each.mutates_data or each.mutates_metadata}
        overwritten = tuple(at for at, each in changed.items() if each.requires_grad)
        is_unseen = any(
            changed[at].mutations_hidden_from_autograd or changed[at].mutations_under_no_grad_or_inference_mode
            for at in overwritten
        )
        is_reshaped = any(each.mutates_metadata for each in changed.values())
        if (
            is_unseen
            or is_reshaped
            or len(facts.input_info) != argument_count
            or facts.grad_enabled_mutation is not None
        ):
            return None
        kinds = [(_BASES.get(each.output_type.name), each.base_idx) for each in facts.output_info]
        bases = tuple(kind and (kind, number) for kind, number in kinds)
        return Effects(frozenset(changed) - set(overwritten), overwritten, bases, is_random)  # type: ignore[arg-type]

    def split(self, arguments: Sequence[Any], results: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The node's outputs, in the order of AOTAutograd's tangents, and how each view lies in its base."""
        hidden = {base[1]: each._base for each, base in zip(results, self.bases) if base and base[0] == "hidden"}
        holders: dict[str, Any] = {"argument": arguments, "result": results, "hidden": hidden}

        def place(view: Any, base: Any) -> Any:
            if view is base:
                return None
            return (
                view.shape,
                view.stride(),
                view.storage_offset() - base.storage_offset(),
                view.dtype,
                view.requires_grad,
            )

        own = [each for each, base in zip(results, self.bases) if base is None]
        views = [place(each, holders[base[0]][base[1]]) for each, base in zip(results, self.bases) if base]
        return [*(arguments[at] for at in self.overwritten), *own, *(hidden[at] for at in sorted(hidden))], views

    def apply(self, arguments: Sequence[Any], outputs: Sequence[Any], views: Sequence[Any]) -> list[Any]:
        """The inverse of `split`, on the caller's tensors."""
        rest, places = iter(outputs), iter(views)
        for at in self.overwritten:
            arguments[at].copy_(next(rest))
        results = [None if base else next(rest) for base in self.bases]
        holders: dict[str, Any] = {"argument": arguments, "result": results, "hidden": list(rest)}
        for at, base in enumerate(self.bases):
            if base:
                results[at] = _viewed(holders[base[0]][base[1]], next(places))
        return results


def _viewed(base: Any, place: Any) -> Any:
    if place is None:
        return base
    shape, strides, offset, dtype, is_tracked = place
    if dtype != base.dtype:
        raise NotImplementedError("a compiled graph cannot give a tensor's memory as another type; give a copy")
    return (base if is_tracked else base.detach()).as_strided(shape, strides, base.storage_offset() + offset)
