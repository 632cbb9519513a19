"""Lets Ctrl-C end a call that waits in Java.

Python runs a signal's handler only on the main thread, and only between its own instructions. So the main thread hands
such a call to a helper, and waits for that.
"""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from shunt._jvm import java, translated

T = TypeVar("T")


class _Call(Generic[T]):
    result: T

    def __init__(self, work: Callable[[], T]) -> None:
        self.work = work
        self.error: BaseException | None = None
        self.done = threading.Event()


class _Helper:
    def __init__(self) -> None:
        self.calls: queue.SimpleQueue[_Call[Any] | None] = queue.SimpleQueue()
        self.java_thread: Any = None
        threading.Thread(target=self._serve, name="shunt", daemon=True).start()

    def _serve(self) -> None:
        self.java_thread = java.Thread.currentThread()
        while self._serve_one(self.calls.get()):
            pass
        with suppress(RuntimeError), translated():  # which refuses if the process is exiting
            java.Thread.detach()

    @staticmethod
    def _serve_one(call: _Call[Any] | None) -> bool:
        if call is not None:
            try:
                with translated():
                    call.result = call.work()
            except BaseException as error:
                call.error = error
            call.done.set()
        return call is not None

    def retire(self) -> None:
        self.calls.put(None)
        if self.java_thread is not None:
            self.java_thread.interrupt()


_helper: _Helper | None = None


def wait_for(work: Callable[[], T], abort: Callable[[], None] | None = None) -> T:
    """Runs `work`. If a signal's handler raises meanwhile, `abort` must end it; with none, it is left to itself."""
    global _helper
    with translated():
        if threading.current_thread() is not threading.main_thread():
            return work()
    helper = _helper = _helper or _Helper()
    call = _Call(work)
    helper.calls.put(call)
    try:
        call.done.wait()
    except BaseException:
        _helper = None
        helper.retire()
        if abort is not None:
            abort()
            _wait_despite_signals(call.done)  # it may be writing tensors that the caller is about to free
        raise
    if call.error is not None:
        raise call.error
    return call.result


def _wait_despite_signals(event: threading.Event) -> None:
    while not event.is_set():
        with suppress(KeyboardInterrupt):
            event.wait()
