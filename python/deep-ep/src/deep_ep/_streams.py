"""Runs a buffer's calls one after another, each on the stream that its arguments ask for."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_leaves

from deep_ep._arguments import Event
from deep_ep.utils import EventHandle, EventOverlap

T = TypeVar("T")


class Streams:
    """An asynchronous call runs on a stream of the buffer's own, and any other on the current one."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._on_host = device.type == "cpu"
        self._last: torch.cuda.Stream | None = None

    @cached_property
    def own(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self._device, priority=-1)

    def run(
        self,
        work: Callable[[], T],
        inputs: Any = (),
        asynchronous: bool = False,
        after: Event = None,
        also_after: Event = None,
    ) -> tuple[T, EventOverlap]:
        """`inputs` and the result may hold tensors at any depth. Without `after`, it follows all the caller's work."""
        if self._on_host:
            return work(), EventOverlap(EventHandle() if asynchronous else None)
        if not asynchronous and after is also_after is None and self._is_current(self._last):
            return work(), EventOverlap()
        events = [event for event in (after, also_after) if event is not None]
        caller = torch.cuda.current_stream(self._device)
        if not asynchronous:
            self._follow(caller, events)
            return work(), EventOverlap()

        if getattr(after, "event", after) is None:
            self.own.wait_stream(caller)
        with torch.cuda.stream(self.own):
            self._follow(self.own, events)
            result = work()
            done = EventHandle()
        # The allocator knows only of the stream that each tensor was made on.
        _record(inputs, self.own)
        _record(result, caller)
        return result, EventOverlap(done)

    def _is_current(self, stream: torch.cuda.Stream | None) -> bool:
        """Faster than making a `Stream` of the current one."""
        return stream is not None and stream.cuda_stream == torch._C._cuda_getCurrentRawStream(self._device.index)

    def _follow(self, stream: torch.cuda.Stream, events: list[EventOverlap | EventHandle]) -> None:
        for event in events:
            event.current_stream_wait()
        last, self._last = self._last, stream
        # A graph cannot wait for work outside it, nor the reverse.
        if last is not None and last != stream and _is_capturing(last) == _is_capturing(stream):
            stream.wait_stream(last)


def _is_capturing(stream: torch.cuda.Stream) -> bool:
    with torch.cuda.stream(stream):
        return torch.cuda.is_current_stream_capturing()


def _record(tensors: Any, stream: torch.cuda.Stream) -> None:
    for tensor in tree_leaves(tensors):
        if isinstance(tensor, torch.Tensor) and tensor.is_cuda:
            tensor.record_stream(stream)
