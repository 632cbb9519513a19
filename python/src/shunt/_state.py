"""Turns state dicts into the entries of a plan."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from shunt import _formats as formats
from shunt._formats import Quantized, Recipe
from shunt._jvm import JavaObject, java, translated
from shunt._launcher import Launcher
from shunt._tensors import wrap

State: TypeAlias = Mapping[str, Any] | torch.Tensor | Quantized | None


@dataclass(frozen=True)
class Fused:
    """A target that is made of boxes of other tensors, which `describe` adds to the shard of its memory."""

    value: torch.Tensor | Quantized
    describe: Callable[[JavaObject], JavaObject]
    recipe: Recipe | None


Value: TypeAlias = torch.Tensor | Quantized | Fused


def add_entries(
    builder: JavaObject, launcher: Launcher, source: State, target: State, recipe: Recipe | None, rounds: bool
) -> list[torch.UntypedStorage]:
    """Returns what must be kept alive: the storages, since a parameter's may be replaced."""
    sources, targets = dict(_flatten(source, "")), dict(_untied(_flatten(target, "")))
    with translated():
        for name in sources | targets:
            held, wanted = sources.get(name), targets.get(name)
            sides = name, _shard(launcher, name, held), _shard(launcher, name, wanted)
            chosen = recipe or (wanted.recipe if isinstance(wanted, Fused) else None)
            if not isinstance(held, Quantized) and not isinstance(_unfused(wanted), Quantized):
                (builder.addRounded if rounds else builder.add)(*sides)
            elif chosen is None:
                raise ValueError(f"'{name}' is quantized, but the plan has no recipe; pass one")
            else:
                (builder.addScaled if isinstance(held, Quantized) else builder.add)(*sides, formats.java_recipe(chosen))
    values = [*sources.values(), *targets.values()]
    return [_local(tensor).untyped_storage() for value in values for tensor in _tensors_of(value)]


def _shard(launcher: Launcher, name: str, value: Value | None) -> JavaObject:
    if value is None or _tensors_of(value)[0].numel() == 0:
        return java.Shard.NONE
    tensor, unfused = _tensors_of(value)[0], _unfused(value)
    memory = _shard_of_memory(launcher, name, _local(tensor))
    shard = value.describe(memory) if isinstance(value, Fused) else _with_own_boxes(memory, name, tensor)
    if isinstance(unfused, Quantized) and shard != java.Shard.NONE:
        scales = formats.wrap_scales(launcher, _local(unfused.scales), unfused.scale_layout)
        shard = shard.withScales(scales, formats.java_layout(unfused.scale_layout))
    return shard


def _with_own_boxes(shard: JavaObject, name: str, tensor: torch.Tensor) -> JavaObject:
    from torch.distributed.tensor import DTensor  # slow to import, and only reshard needs it

    from shunt._dtensor import Run, boxes_of

    whole = tuple(Run(0, length, 0) for length in tensor.shape)
    boxes = boxes_of(name, tensor) if isinstance(tensor, DTensor) else [whole]
    for runs in boxes:
        box = java.Box.whole(*tensor.shape)
        for dimension, run in enumerate(runs):
            box = box.narrow(dimension, run.start, run.length)
        shard = shard.withBox(name, box, *(run.local_start for run in runs))
    return shard if boxes else java.Shard.NONE


def _shard_of_memory(launcher: Launcher, name: str, local: torch.Tensor) -> JavaObject:
    if local.numel() == 0:  # outside its mesh, a DTensor's part is on the CPU
        local = torch.empty_like(local, device=launcher.device)
    launcher.check_device(local, f"'{name}'")
    if local.is_contiguous():
        return java.Shard.of(launcher.wrap(local, name))
    extent = 1 + sum((length - 1) * stride for length, stride in zip(local.shape, local.stride(), strict=True))
    memory = wrap(local.data_ptr(), local.dtype, (extent,))
    return java.Shard.of(memory).withStrides(list(local.shape), list(local.stride()))


def _flatten(state: Any, name: str) -> Iterator[tuple[str, Value]]:
    if isinstance(state, Value):
        yield name or "tensor", state  # as Java's one-shot calls name theirs
    elif isinstance(state, Mapping):
        for key, value in state.items():
            yield from _flatten(value, f"{name}.{key}" if name else str(key))
    elif not name and state is not None:
        raise ValueError(f"a reshard takes a state dict or a tensor, but got a {type(state).__name__}")


def _untied(entries: Iterator[tuple[str, Value]]) -> Iterator[tuple[str, Value]]:
    """Tied weights are one tensor under several names, and are written once."""
    seen = set()
    for name, value in entries:
        local = _local(_tensors_of(value)[0])
        view = local.data_ptr(), local.dtype, local.shape, local.stride()
        if view not in seen:
            seen.add(view)
            yield name, value


def _unfused(value: Value | None) -> torch.Tensor | Quantized | None:
    return value.value if isinstance(value, Fused) else value


def _tensors_of(value: Value) -> tuple[torch.Tensor, ...]:
    """Any scales come second."""
    if isinstance(value, Fused):
        return _tensors_of(value.value)
    return value[:2] if isinstance(value, Quantized) else (value,)


def _local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor  # type: ignore[attr-defined]
