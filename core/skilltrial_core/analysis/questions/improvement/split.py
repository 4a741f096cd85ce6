"""Splits the cases into training cases, which the author sees, and held-out cases, which it never sees."""

import hashlib
from collections.abc import Mapping

from attrs import frozen

from skilltrial_core.records.improvement import FailureCount

_OFTEN, _SOMETIMES, _NEVER = range(3)  # how often a case fails


@frozen(kw_only=True)
class Split:
    """The two halves of the cases. `moved` lists those that were on the other side in the earlier split."""

    training: tuple[str, ...] = ()
    held_out: tuple[str, ...] = ()
    moved: tuple[str, ...] = ()


def split_cases(failures: Mapping[str, FailureCount], earlier: Split | None = None) -> Split:
    """Split the cases so that the halves have about as many cases, and about as many that fail.

    A case keeps its side from the `earlier` split, unless one half would have no failing case. The other
    cases are assigned in the order of a hash of their names, so the order of the input does not matter.
    """
    earlier = earlier or Split()
    group = {name: _failure_group(count) for name, count in failures.items()}
    ordered = sorted(failures, key=lambda name: (group[name], _name_hash(name)))
    held_out = [name for name in ordered if name in earlier.held_out]
    training = [name for name in ordered if name in earlier.training and name not in held_out]

    for name in ordered:
        if name not in held_out and name not in training:
            # It goes to the half with fewer cases that fail at least as often, or else to the held-out half.
            counts = [sum(group[other] <= group[name] for other in half) for half in (held_out, training)]
            (held_out if counts[0] <= counts[1] else training).append(name)

    # If one half has no failing case, it gets every second failing case of the other half.
    for half, other_half in ((held_out, training), (training, held_out)):
        failing = [name for name in other_half if group[name] != _NEVER]
        if len(failing) > 1 and all(group[name] == _NEVER for name in half):
            for name in failing[1::2]:
                other_half.remove(name)
                half.append(name)

    moved = {*held_out} & {*earlier.training} | {*training} & {*earlier.held_out}
    return Split(
        training=tuple(sorted(training)), held_out=tuple(sorted(held_out)), moved=tuple(sorted(moved))
    )


def _failure_group(count: FailureCount) -> int:
    if not count.failed:
        return _NEVER
    return _OFTEN if 2 * count.failed >= count.trials else _SOMETIMES


def _name_hash(name: str) -> bytes:
    return hashlib.sha256(name.encode(errors="backslashreplace")).digest()
