"""Shunt's groups and handles, made as calls need them.

Making one is collective, so every choice here follows from what is the same on all ranks: the order of the calls and
their settings. It never depends on a rank's own batch, nor on when Python frees an object.
"""

from collections import OrderedDict, deque

import torch

from shunt import Communicator, EpGroup
from shunt._launcher import is_capturing
from shunt._settings import Algorithm, HandleSettings
from shunt._steps import Steps

# A group allocates only what its handles need, so it can allow all that Shunt does.
_MOST_TOP_K = 64
_MOST_HIDDEN = _MOST_TOKENS = 1 << 20

_BATCHES_IN_FLIGHT = 2
_MOST_RINGS = 32


class Slot:
    """A handle, and the dispatch whose routing it still holds for combine."""

    def __init__(self, steps: Steps, for_graphs: bool) -> None:
        self.steps = steps
        self.for_graphs = for_graphs
        self.holder: object = None

    def claim(self, holder: object, x: torch.Tensor) -> bool:
        """Whether it can combine `x` for that dispatch. It says so once: graphs may be replayed in any order."""
        settings = self.steps.settings
        if self.holder is not holder or (settings.hidden, settings.dtype) != (x.shape[-1], x.dtype):
            return False
        self.holder = None
        return self.for_graphs == is_capturing(x.device)


class _Ring:
    """The handles of one shape, taken in turn. Graphs have their own, since a replay is not seen here."""

    def __init__(self, group: EpGroup, settings: HandleSettings) -> None:
        self.max_tokens = settings.max_tokens
        self.is_captured = False
        self._slots: dict[bool, deque[Slot]] = {False: deque(), True: deque()}
        kinds = [False, True] if group._communicator.device.type == "cuda" else [False]
        for index, for_graphs in enumerate(kinds * _BATCHES_IN_FLIGHT):
            steps = Steps(group, settings, twin=index > 0)
            self._slots[for_graphs].append(Slot(steps, for_graphs))
            if not steps.high_throughput and not steps.launcher.on_host:
                steps.java.sendRowsWithWeights()

    def take(self, for_graphs: bool) -> Slot:
        self.is_captured |= for_graphs
        slots = self._slots[for_graphs]
        slots.rotate()
        slots[0].holder = None
        return slots[0]

    def retire(self) -> None:
        """A graph may still be replayed on it, and then it lasts as long as its group."""
        for slot in (*self._slots[False], *self._slots[True]):
            slot.holder = None
            if not (slot.for_graphs and self.is_captured):
                slot.steps.close()


class Pool:
    """One algorithm's groups and handles, all on one lane."""

    def __init__(self, communicator: Communicator, algorithm: Algorithm, masking: bool, timeout: float | None) -> None:
        self.communicator = communicator
        self.groups: dict[int, EpGroup] = {}
        self._algorithm = algorithm
        self._masking = masking
        self._timeout = timeout
        self._rings: OrderedDict[tuple[int, HandleSettings], _Ring] = OrderedDict()

    def group(self, experts: int, max_sms: int | None = None) -> EpGroup:
        """The SMs are those of the first call."""
        if experts not in self.groups:
            self.groups[experts] = EpGroup(
                self.communicator,
                self._algorithm,
                experts=experts,
                top_k=_MOST_TOP_K,
                hidden=_MOST_HIDDEN,
                max_tokens=_MOST_TOKENS,
                dtype=torch.float32,
                lanes=1,
                masking=self._masking,
                max_sms=max_sms,
                timeout=self._timeout,
            )
        return self.groups[experts]

    def take(self, experts: int, settings: HandleSettings) -> Slot:
        """With high throughput, one for more tokens does as well."""
        key = experts, settings if self._algorithm == "low_latency" else settings._replace(max_tokens=0)
        ring = self._rings.get(key)
        if ring is None or ring.max_tokens < settings.max_tokens:
            outgrown, ring = ring, _Ring(self.group(experts), settings)
            self._rings[key] = ring
            if outgrown is not None:
                outgrown.retire()
            if len(self._rings) > _MOST_RINGS:
                self._rings.popitem(last=False)[1].retire()
        self._rings.move_to_end(key)
        return ring.take(is_capturing(self.communicator.device))

    def check_errors(self) -> None:
        for group in self.groups.values():
            group.check_errors()
