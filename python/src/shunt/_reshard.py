"""Moves state dicts from one sharding to another."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import torch

from shunt import _formats as formats
from shunt._communicator import Communicator
from shunt._formats import Quantized, Recipe
from shunt._jvm import JavaObject, is_forked, java, translated
from shunt._launcher import Launcher
from shunt._tensors import wrap

State: TypeAlias = Mapping[str, Any] | torch.Tensor | Quantized | None


class ReshardPlan:
    """Reshards that were checked together and fused. It keeps their tensors alive, and reads them at each run."""

    def __init__(self, launcher: Launcher, plan: JavaObject, resharder: JavaObject, tensors: object) -> None:
        self._launcher = launcher
        self._java = plan
        self._resharder = resharder
        self._tensors = tensors

    def run(self) -> None:
        """Enqueues this rank's part on the current stream. All ranks run a resharder's plans in the same order."""
        self._launcher.enqueue(self._java.run)
        if self._launcher.on_host:
            with translated():
                self._resharder.checkErrors()

    def close(self) -> None:
        """Waits for its runs, and lets go of its tensors."""
        if not is_forked():
            self._launcher.close(self._java)
            self._tensors = None

    def __enter__(self) -> "ReshardPlan":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Resharder:
    """Holds the staging of a communicator's reshards. Creating it is collective."""

    def __init__(self, communicator: Communicator, *, max_sms: int | None = None) -> None:
        with translated():
            config = java.ReshardConfig.defaults()
            config = config if max_sms is None else config.withMaxSms(max_sms)
        self._communicator = communicator
        self._java = communicator._collective(java.Resharder.create, communicator._java, config)
        self._launcher = Launcher(communicator.device, communicator.abort)
        self._plans: list[ReshardPlan] = []
        communicator._dependents.append(self)

    def plan(self, source: State = None, target: State = None, recipe: Recipe | None = None) -> ReshardPlan:
        """Collective. Each rank gives what it holds and what it wants, and tensors are matched by their names.

        Args:
            source: a state dict, which may be nested, or one tensor. A DTensor stands for this rank's part of it, and
                a plain tensor for the whole. What is not a tensor is passed over.
            target: the same. Its tensors are written in place.
            recipe: how the local tensors of `Quantized` targets are quantized, or those of such sources were.
        """
        sources, targets = dict(_flatten(source, "")), dict(_untied(_flatten(target, "")))
        with translated():
            builder = self._java.plan()
            for name in sources | targets:
                held, wanted = sources.get(name), targets.get(name)
                sides = name, self._shard(name, held), self._shard(name, wanted)
                if not isinstance(held, Quantized) and not isinstance(wanted, Quantized):
                    builder.add(*sides)
                elif recipe is None:
                    raise ValueError(f"'{name}' is quantized, but the plan has no recipe; pass one")
                elif isinstance(held, Quantized):
                    builder.addScaled(*sides, formats.java_recipe(recipe))
                else:
                    builder.add(*sides, formats.java_recipe(recipe))
        # The storages, since a parameter's may be replaced.
        storages = [_local(tensor).untyped_storage() for side in (sources, targets) for tensor in _tensors_in(side)]
        plan = ReshardPlan(self._launcher, self._communicator._collective(builder.build), self._java, storages)
        self._plans = [kept for kept in self._plans if kept._tensors is not None] + [plan]
        return plan

    def reshard(self, source: State = None, target: State = None, recipe: Recipe | None = None) -> None:
        """Collective: makes a plan, runs it, and waits for it. For work that repeats, keep a plan."""
        with self.plan(source, target, recipe) as plan:
            plan.run()
            self._launcher.wait_on_stream(lambda stream: stream.synchronize())
        self.check_errors()

    def check_errors(self) -> None:
        """Raises if a run has failed, as far as kernels have reported. To cover a run, synchronize its stream first."""
        with translated():
            self._java.checkErrors()

    def sleep(self) -> None:
        """Collective: gives back the device memory of its staging until `wake`. Plans and graphs stay valid."""
        self._communicator._collective(self._java.sleep)

    def wake(self) -> None:
        """Collective: takes that memory again. If any rank has too little, all raise, and may try again."""
        self._communicator._collective(self._java.wake)

    def close(self) -> None:
        """Waits for its runs, and closes its plans."""
        if not is_forked() and self in self._communicator._dependents:
            self._communicator._dependents.remove(self)
            self._launcher.close(self._java)
            for plan in self._plans:
                plan.close()

    def __enter__(self) -> "Resharder":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _shard(self, name: str, value: torch.Tensor | Quantized | None) -> JavaObject:
        from torch.distributed.tensor import DTensor  # slow to import, and only reshard needs it

        from shunt._dtensor import Run, boxes_of

        if value is None:
            return java.Shard.NONE
        tensor = value.payload if isinstance(value, Quantized) else value
        whole = tuple(Run(0, length, 0) for length in tensor.shape)
        boxes = boxes_of(name, tensor) if isinstance(tensor, DTensor) else [whole]
        if not boxes or tensor.numel() == 0:
            return java.Shard.NONE
        shard = self._shard_of_memory(name, _local(tensor))
        for runs in boxes:
            box = java.Box.whole(*tensor.shape)
            for dimension, run in enumerate(runs):
                box = box.narrow(dimension, run.start, run.length)
            shard = shard.withBox(name, box, *(run.local_start for run in runs))
        if isinstance(value, Quantized):
            scales = formats.wrap_scales(self._launcher, _local(value.scales), value.scale_layout)
            shard = shard.withScales(scales, formats.java_layout(value.scale_layout))
        return shard

    def _shard_of_memory(self, name: str, local: torch.Tensor) -> JavaObject:
        self._launcher.check_device(local, f"'{name}'")
        if local.is_contiguous():
            return java.Shard.of(self._launcher.wrap(local, name))
        extent = 1 + sum((length - 1) * stride for length, stride in zip(local.shape, local.stride(), strict=True))
        memory = wrap(local.data_ptr(), local.dtype, (extent,))
        return java.Shard.of(memory).withStrides(list(local.shape), list(local.stride()))


def _flatten(state: Any, name: str) -> Iterator[tuple[str, torch.Tensor | Quantized]]:
    if isinstance(state, torch.Tensor | Quantized):
        yield name or "tensor", state  # as Java's one-shot calls name theirs
    elif isinstance(state, Mapping):
        for key, value in state.items():
            yield from _flatten(value, f"{name}.{key}" if name else str(key))
    elif not name and state is not None:
        raise ValueError(f"a reshard takes a state dict or a tensor, but got a {type(state).__name__}")


def _untied(
    entries: Iterator[tuple[str, torch.Tensor | Quantized]],
) -> Iterator[tuple[str, torch.Tensor | Quantized]]:
    """Tied weights are one tensor under several names, and are written once."""
    seen = set()
    for name, value in entries:
        local = _local(value.payload if isinstance(value, Quantized) else value)
        view = local.data_ptr(), local.dtype, local.shape, local.stride()
        if view not in seen:
            seen.add(view)
            yield name, value


def _tensors_in(side: Mapping[str, torch.Tensor | Quantized]) -> Iterator[torch.Tensor]:
    for value in side.values():
        yield from value[:2] if isinstance(value, Quantized) else (value,)


def _local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor  # type: ignore[attr-defined]
