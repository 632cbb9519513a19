"""Events, by which a caller orders its streams with an asynchronous call. On the CPU they do nothing."""

import torch


class EventHandle:
    """Marks the work that is on the current stream now."""

    def __init__(self) -> None:
        self._event = torch.cuda.current_stream().record_event() if torch.cuda.is_initialized() else None

    def current_stream_wait(self) -> None:
        if self._event is not None:
            self._event.wait()


class EventOverlap:
    """The end of a call. `event` is None if the call was not asynchronous. As a context, it is awaited on leaving."""

    def __init__(self, event: EventHandle | None = None, extra_tensors: tuple[torch.Tensor, ...] | None = None) -> None:
        self.event = event
        self.extra_tensors = extra_tensors
        self._releases = False

    def current_stream_wait(self, release_handle: bool = False) -> None:
        if self.event is not None:
            self.event.current_stream_wait()
        if release_handle:
            self.event = None

    def __call__(self, release_handle: bool = False) -> "EventOverlap":
        self._releases = release_handle
        return self

    def __enter__(self) -> "EventOverlap":
        return self

    def __exit__(self, *exception: object) -> None:
        self.current_stream_wait(self._releases)
        self._releases = False
