"""A buffer's ranks, on each device that it is given tensors of."""

import os
from functools import cache, partial

import torch
import torch.distributed as dist

from deep_ep._high_throughput import HighThroughput
from deep_ep._low_latency import LowLatency
from deep_ep._pool import Pool
from deep_ep._streams import Streams
from shunt import Communicator
from shunt._jvm import java, translated
from shunt._launcher import resolve_device


class Ranks:
    """Creating it is collective."""

    def __init__(
        self, group: dist.ProcessGroup, device: torch.device, masking: bool, set_up_timeout: float, timeout: float
    ) -> None:
        obeys_variable = "SHUNT_TIMEOUT_MS" in os.environ
        self.communicator = Communicator(group, device=device, timeout=None if obeys_variable else set_up_timeout)
        new_pool = partial(Pool, self.communicator, timeout=None if obeys_variable else timeout)
        self.high_throughput = HighThroughput(new_pool("high_throughput", masking=False))
        self.low_latency = LowLatency(new_pool("low_latency", masking=masking))
        self.streams = Streams(device)
        self.node_of_rank = self.communicator._node_of_each_rank()
        self.nodes = max(self.node_of_rank) + 1
        self._tables: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def owners(self, experts: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The rank and the node of each expert; and after those, for no expert, one more than any."""
        if experts not in self._tables:
            ranks = rank_of_each_expert(self.communicator.size, experts)
            nodes = [self.node_of_rank[rank] for rank in ranks]
            device = self.communicator.device
            self._tables[experts] = (
                torch.tensor([*ranks, self.communicator.size], device=device),
                torch.tensor([*nodes, self.nodes], device=device),
            )
        return self._tables[experts]


@cache
def rank_of_each_expert(ranks: int, experts: int) -> list[int]:
    with translated():
        placement = java.Placement.contiguous(ranks, experts)
        return [int(placement.rankOf(expert)) for expert in range(experts)]


class RanksByDevice:
    """It connects on the current GPU at once, as DeepEP does, or on the CPU if there is none."""

    def __init__(self, group: dist.ProcessGroup, masking: bool, set_up_timeout: float, timeout: float) -> None:
        self._connect = partial(Ranks, group, masking=masking, set_up_timeout=set_up_timeout, timeout=timeout)
        self._open: dict[torch.device, Ranks] = {}
        self._is_destroyed = False
        self._usual = resolve_device(None)
        self.on(self._usual)

    def on(self, device: torch.device) -> Ranks:
        if self._is_destroyed:
            raise RuntimeError("the buffer has been destroyed")
        if device not in self._open:
            self._open[device] = self._connect(resolve_device(device))
        return self._open[device]

    @property
    def usual(self) -> Ranks:
        return self.on(self._usual)

    def all(self) -> list[Ranks]:
        return list(self._open.values())

    def destroy(self) -> None:
        self._is_destroyed = True
        while self._open:
            self._open.popitem()[1].communicator.close()
