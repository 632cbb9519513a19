"""Makes Java's calls on one device: on the current stream of a GPU, or on the host, where they wait."""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import jpype
import torch

from shunt._jvm import JavaObject, java, translate, translated
from shunt._tensors import wrap, wrap_strided_rows
from shunt._waiting import wait_for

T = TypeVar("T")

_HOST = torch.device("cpu")


def resolve_device(device: torch.device | str | int | None) -> torch.device:
    """The current GPU by default, if there is one."""
    chosen = torch.device(device if device is not None else "cuda" if torch.cuda.is_available() else "cpu")
    if chosen.type == "cpu":
        return _HOST
    if chosen.type != "cuda":
        raise ValueError(f"Shunt runs on cpu and cuda, but the device is {chosen}")
    return chosen if chosen.index is not None else torch.device("cuda", torch.cuda.current_device())


def java_device(device: torch.device) -> JavaObject:
    return java.Device.cuda(device.index) if device.type == "cuda" else java.Device.cpu()


def is_capturing(device: torch.device) -> bool:
    return device != _HOST and torch.cuda.is_current_stream_capturing()


class Launcher:
    """Threads take turns, since a Java object is for one at a time. `abort` ends a wait after Ctrl-C."""

    def __init__(self, device: torch.device, abort: Callable[[], None] = lambda: None) -> None:
        self.device = device
        self.on_host = device.type == "cpu"
        self._index = -1 if self.on_host else device.index
        self._abort = abort
        self._lock = threading.RLock()
        self._stream = cache(partial(_java_stream, device))

    def enqueue(self, call: Callable[..., None], *arguments: Any) -> None:
        """Adds the stream to the arguments."""
        if self.on_host:
            return self.wait_on_stream(call, *arguments)
        if torch._C._cuda_getDevice() != self._index:
            with torch.cuda.device(self._index):  # or Java would leave its GPU current on a new thread
                return self.enqueue(call, *arguments)
        try:
            with self._lock:
                call(*arguments, self._stream(torch._C._cuda_getCurrentRawStream(self._index)))
        except jpype.JException as error:
            raise translate(error) from None

    def wait_on_stream(self, call: Callable[..., T], *arguments: Any) -> T:
        """The same, for a call that blocks."""
        with translated():
            stream = self._stream(0 if self.on_host else torch._C._cuda_getCurrentRawStream(self._index))
        return self.wait(partial(call, *arguments, stream))

    def wait(self, work: Callable[[], T]) -> T:
        if is_capturing(self.device):
            raise RuntimeError(
                "this call sets something up or waits for the GPU, so it cannot be captured in a CUDA graph;"
                " run the same step once before capturing it, with no count read back"
            )
        with translated(), self._lock, torch.cuda.device(self._index):
            return wait_for(work, self._abort)

    def is_used_by_another_thread(self) -> bool:
        if is_free := self._lock.acquire(blocking=False):
            self._lock.release()
        return not is_free

    def close(self, closeable: JavaObject) -> None:
        with translated(), self._lock, torch.cuda.device(self._index):
            closeable.close()

    def wrap(self, tensor: torch.Tensor, name: str, copies: list[torch.Tensor] | None = None) -> JavaObject:
        """If it is not contiguous, it is refused; or copied, and kept alive by `copies`."""
        if not (tensor.is_cpu if self.on_host else tensor.get_device() == self._index):
            self.check_device(tensor, name)
        if not tensor.is_contiguous():
            if copies is None:
                shape = list(tensor.shape)
                raise ValueError(f"{name} must be contiguous, but has strides {tensor.stride()} for {shape}")
            copies.append(tensor := tensor.contiguous())
        return wrap(tensor.data_ptr(), tensor.dtype, tensor.shape)

    def wrap_tokens(self, tokens: torch.Tensor, copies: list[torch.Tensor]) -> JavaObject:
        """Dispatch reads a slice of a wider tensor where it lies."""
        if tokens.is_contiguous() or tokens.dim() != 2 or tokens.stride(1) != 1 or tokens.stride(0) <= tokens.size(1):
            return self.wrap(tokens, "tokens", copies)
        self.check_device(tokens, "tokens")
        return wrap_strided_rows(tokens.data_ptr(), tokens.dtype, tokens.shape, tokens.stride(0))

    def check_device(self, tensor: torch.Tensor, name: str) -> None:
        if tensor.device != self.device:
            raise ValueError(f"{name} must be on {self.device}, but is on {tensor.device}; move it with .to()")


def _java_stream(device: torch.device, handle: int) -> JavaObject:
    return java.Device.cpu().newStream() if device == _HOST else java.CudaDevices.wrapStream(device.index, handle)
