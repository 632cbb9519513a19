"""Evens out the load on a layer's experts."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import jpype
import torch

from shunt._communicator import Communicator
from shunt._handle import EpHandle
from shunt._jvm import JavaObject, integer_set, is_forked, java, translated
from shunt._placement import Placement, java_placement, table_of
from shunt._tensors import view_of

Load: TypeAlias = Callable[[int, list[torch.Tensor]], object]


class Rebalancer:
    """Measures loads, chooses placements, and moves weights between steps. See docs/balancing.md.

    Args:
        staging_bytes: what a move may allocate, though never less than two experts. By default 256 MiB.
    """

    def __init__(self, communicator: Communicator, *, staging_bytes: int | None = None) -> None:
        self._communicator = communicator
        with translated():
            self._java = java.Rebalancer.create(communicator._java, *([] if staging_bytes is None else [staging_bytes]))
        communicator._dependents.append(self)

    def loads(self, handle: EpHandle) -> list[int]:
        """Collective: by expert, the rows that all ranks have counted on a handle."""
        return list(map(int, self._communicator._launcher.wait_on_stream(self._java.loads, handle._steps.java)))

    def balance(
        self,
        placement: Placement,
        loads: Sequence[int],
        *,
        ranks: Iterable[int] | None = None,
        least_replicas: int = 1,
        tolerance: float | None = None,
    ) -> list[list[int]]:
        """A better placement, with few moves. It changes nothing, and is the same on every rank.

        Args:
            ranks: those that may have experts. By default, all that have a process.
            least_replicas: how many ranks should have each expert, as far as the slots go.
            tolerance: the imbalance that is good enough. By default 1.02.
        """
        with translated():
            balancer = self._java.balancer().withLeastReplicas(least_replicas)
            if ranks is not None:
                balancer = balancer.withRanks(integer_set(ranks))
            if tolerance is not None:
                balancer = balancer.withTolerance(tolerance)
            return table_of(balancer.balance(java_placement(len(loads), placement), _longs(loads)))

    def imbalance(self, placement: Placement, loads: Sequence[int]) -> float:
        """The busiest rank's load over the mean."""
        with translated():
            return float(self._java.balancer().imbalance(java_placement(len(loads), placement), _longs(loads)))

    def move(
        self,
        handles: Sequence[EpHandle],
        placement: Placement,
        weights: Sequence[torch.Tensor],
        *,
        load: Load | None = None,
    ) -> None:
        """Collective: moves a layer's weights in place, and has its handles serve the placement.

        If it raises, their placement is one on the way, and matches the weights.

        Args:
            weights: this rank's, with their scales and any optimizer's state. The first dimension is its slots.
            load: `load(expert, tensors)` fills one slot's part of each, for an expert that no rank has any more.
        """
        if not handles:
            raise ValueError("move needs the handles that serve these weights, but got none")
        communicator = self._communicator
        loader = _Loader(load, communicator.device) if load is not None else None
        with translated():
            arguments = [
                java.ArrayList([handle._steps.java for handle in handles]),
                java_placement(handles[0]._steps.group._settings.experts, placement),
                java.ArrayList([communicator._launcher.wrap(tensor, "each of weights") for tensor in weights]),
                *([] if loader is None else [jpype.JProxy("dev.shunt.ep.balance.Rebalancer$Loader", inst=loader)]),
            ]
        torch.autograd.graph.increment_version(weights)  # so that a backward pass that is still owed raises
        try:
            communicator._collective(self._java.move, *arguments)
        except Exception:
            if loader is not None and loader.error is not None:
                raise loader.error from None
            raise
        for handle in handles:
            handle._backward.follow_placement()

    def close(self) -> None:
        """Frees what it keeps between moves."""
        if not is_forked() and self in self._communicator._dependents:
            self._communicator._dependents.remove(self)
            self._communicator._launcher.close(self._java)

    def __enter__(self) -> "Rebalancer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Loader:
    def __init__(self, load: Load, device: torch.device) -> None:
        self._load = load
        self._device = device
        self.error: Exception | None = None

    def load(self, expert: int, tensors: JavaObject, _stream: JavaObject) -> None:
        try:
            with torch.no_grad():
                self._load(int(expert), [view_of(tensor, self._device)[0] for tensor in tensors])
            if self._device.type == "cuda":
                torch.cuda.synchronize(self._device)
        except Exception as error:
            self.error = error
            raise java.IllegalStateException(f"loading expert {expert} raised {error!r}") from None


def _longs(values: Sequence[int]) -> JavaObject:
    return java.ArrayList([java.Long(int(value)) for value in values])
