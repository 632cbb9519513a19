"""Which parts of its global tensor a DTensor's rank holds."""

import itertools
import math
from typing import NamedTuple

import torch
from torch.distributed.tensor import DTensor, Placement


class Run(NamedTuple):
    """Neighbouring indices of one dimension."""

    start: int
    length: int
    local_start: int


def boxes_of(name: str, tensor: DTensor) -> list[tuple[Run, ...]]:
    """A run of each dimension, for each box. There are none if the rank holds nothing."""
    coordinates = tensor.device_mesh.get_coordinate()
    if coordinates is None:
        return []
    for placement in tensor.placements:
        if not placement.is_replicate() and _dimension_of(placement, tensor) is None:
            raise ValueError(f"'{name}' is placed as {placement}, but must be sharded or replicated; redistribute it")
    indices = [_indices(tensor, dimension, list(coordinates)) for dimension in range(tensor.dim())]
    local_shape = list(tensor.to_local().shape)
    if local_shape != [len(held) for held in indices] and math.prod(local_shape) + math.prod(map(len, indices)) > 0:
        raise ValueError(
            f"'{name}' has a local tensor of {local_shape}, but {tensor.placements} of {list(tensor.shape)} gives this"
            f" rank {[len(held) for held in indices]}; pass its global shape to DTensor.from_local"
        )
    return list(itertools.product(*map(_runs, indices)))


def _dimension_of(placement: Placement, tensor: DTensor) -> int | None:
    dimension: int | None = getattr(placement, "dim", None)
    return None if dimension is None else dimension % tensor.dim()


def _indices(tensor: DTensor, dimension: int, coordinates: list[int]) -> torch.Tensor:
    """Axes split a dimension in their order. FSDP2's strided shard over tensor parallelism goes after the rest."""
    axes = [axis for axis, placement in enumerate(tensor.placements) if _dimension_of(placement, tensor) == dimension]
    indices = torch.arange(tensor.size(dimension), device="cpu")
    postponed = []
    for position, axis in enumerate(axes):
        parts, part = tensor.device_mesh.size(axis), coordinates[axis]
        pieces = getattr(tensor.placements[axis], "split_factor", 1)
        if pieces > 1 and pieces == math.prod(tensor.device_mesh.size(later) for later in axes[position + 1 :]):
            postponed.append((parts, part))
        else:
            indices = torch.cat([_part(_part(indices, pieces, piece), parts, part) for piece in range(pieces)])
    for parts, part in reversed(postponed):
        indices = _part(indices, parts, part)
    return indices


def _part(indices: torch.Tensor, parts: int, part: int) -> torch.Tensor:
    length = -(-len(indices) // parts)
    return indices[part * length : (part + 1) * length]


def _runs(indices: torch.Tensor) -> list[Run]:
    if len(indices) == 0:
        return []
    starts = [0, *((indices.diff() != 1).nonzero().flatten() + 1).tolist(), len(indices)]
    return [Run(int(indices[start]), end - start, start) for start, end in itertools.pairwise(starts)]
