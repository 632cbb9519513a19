"""Placements as Python has them: for each rank, the expert in each of its slots, or -1."""

from collections.abc import Sequence
from typing import TypeAlias

import jpype

from shunt._jvm import JavaObject, java, translated

Placement: TypeAlias = Sequence[Sequence[int]]


def java_placement(experts: int, placement: Placement) -> JavaObject:
    try:
        table = [[int(expert) for expert in slots] for slots in placement]
    except TypeError:
        raise ValueError(f"a placement lists the experts in each rank's slots, but got {placement}") from None
    with translated():
        return java.Placement.ofSlots(experts, jpype.JArray(jpype.JInt, 2)(table))


def table_of(placement: JavaObject) -> list[list[int]]:
    return [[int(expert) for expert in placement.expertsOn(rank)] for rank in range(placement.ranks())]


def frozen(placement: Sequence[int] | Placement) -> tuple[int, ...] | tuple[tuple[int, ...], ...]:
    """Either form that a group takes. They may be tensors or arrays."""
    entries = placement.tolist() if hasattr(placement, "tolist") else placement
    if any(isinstance(entry, Sequence) for entry in entries):
        return tuple(tuple(map(int, slots)) for slots in entries)  # type: ignore[arg-type]
    return tuple(map(int, entries))
