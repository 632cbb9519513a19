"""One rank's view of a job."""

import atexit
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakSet

import jpype
import torch
import torch.distributed as dist

from shunt._jvm import JavaObject, duration, is_forked, java, translated
from shunt._launcher import Launcher, java_device, resolve_device
from shunt._tensors import java_dtype, view_of
from shunt._waiting import wait_for


class Communicator:
    """The ranks of a process group, on one device each. Creating it is collective.

    Args:
        group: any `torch.distributed` process group, by default the world. It is used only here.
        device: by default the current GPU if there is one, and else the CPU.
        timeout: the deadline of every wait in seconds, instead of `SHUNT_TIMEOUT_MS` or 30.
    """

    rank: int
    size: int
    device: torch.device

    def __init__(
        self,
        group: dist.ProcessGroup | None = None,
        *,
        device: torch.device | str | int | None = None,
        timeout: float | None = None,
    ) -> None:
        group = dist.group.WORLD if group is None else group
        if not isinstance(group, dist.ProcessGroup):
            raise ValueError(
                f"a communicator needs a process group that this rank is in, but got {group};"
                " call torch.distributed.init_process_group, or use Communicator.from_environment"
            )
        all_gather = _AllGather(group)

        def connect(builder: JavaObject) -> JavaObject:
            try:
                return builder.rank(group.rank(), group.size()).connect(all_gather.exchange)
            except jpype.JException:
                all_gather.raise_any_error()
                raise

        self._open(connect, device, timeout)

    @classmethod
    def from_environment(
        cls,
        *,
        device: torch.device | str | int | None = None,
        timeout: float | None = None,
        elastic: bool | int = False,
    ) -> "Communicator":
        """The job that a launcher's variables describe, whose other ranks may be Java's. See docs/cluster.md.

        Args:
            elastic: whether a process may take a dead rank's place, through `admit`. A number says that too, and
                that the job starts with only so many ranks.
        """

        communicator = cls.__new__(cls)
        communicator._open(lambda builder: _made_elastic(builder, elastic).connect(), device, timeout)
        return communicator

    @classmethod
    def connect(
        cls,
        rendezvous: str,
        rank: int,
        size: int,
        *,
        token: str,
        device: torch.device | str | int | None = None,
        timeout: float | None = None,
        elastic: bool | int = False,
    ) -> "Communicator":
        """The same for a job of processes that were launched apart, such as a trainer and its servers.

        Args:
            rendezvous: `host:port`, where rank 0 listens.
            token: the job's secret.
        """

        def connect(builder: JavaObject) -> JavaObject:
            builder.rank(rank, size).token(token).variable("SHUNT_RENDEZVOUS", rendezvous)
            return _made_elastic(builder, elastic).connect()

        communicator = cls.__new__(cls)
        communicator._open(connect, device, timeout)
        return communicator

    def _open(
        self,
        connect: Callable[[JavaObject], JavaObject],
        device: torch.device | str | int | None,
        timeout: float | None,
    ) -> None:
        self.device = resolve_device(device)
        with translated():
            builder = java.Communicator.builder()
            for name, value in os.environ.items():  # Java's own copy is as old as the JVM
                if name.isascii() and value.isprintable():
                    builder.variable(name, value)
            if timeout is not None:
                builder.timeout(duration(timeout))
        self._java = wait_for(lambda: connect(builder.device(java_device(self.device))))
        self.rank, self.size = int(self._java.rank()), int(self._java.size())
        self._launchers: WeakSet[Launcher] = WeakSet()
        self._launcher = self._new_launcher()
        self._dependents: list[Any] = []
        self._windows: set[object] = set()
        self._closed = False
        atexit.register(self._close_at_exit)

    def allocate(self, *shape: int, dtype: torch.dtype) -> torch.Tensor:
        """Collective: an uninitialized tensor in a window, which peers on the node can reach without staging."""
        return self._adopt(self._collective(self._java.allocate, java_dtype(dtype), *shape))

    def register(self, tensor: torch.Tensor) -> torch.Tensor:
        """Collective: makes a window of a GPU tensor's memory, for as long as the returned view of it is kept."""
        return self._adopt(self._collective(self._java.register, self._launcher.wrap(tensor, "tensor")), tensor)

    def barrier(self) -> None:
        """Returns when every rank has called it. It does not wait for streams."""
        self._collective(self._java.barrier)

    def admit(self) -> bool:
        """Collective, between the steps of an elastic job: goes on without dead ranks, and with waiting processes.

        It returns whether anything has changed. Then each handle's placement is without those ranks.
        """
        return bool(self._collective(self._java.admit))

    def abort(self) -> None:
        """Makes this rank's waits fail, now and later, and its peers' waits for it. Any thread may call it."""
        with translated():
            self._java.abort()

    def close(self) -> None:
        """Closes its groups and resharders. Tensors that it allocated stay valid. Exiting closes it too."""
        if self._closed or is_forked():
            return
        self._closed = True
        for dependent in list(self._dependents):
            dependent.close()
        self._close_if_unused()

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _new_launcher(self) -> Launcher:
        self._launchers.add(launcher := Launcher(self.device, self.abort))
        return launcher

    def _collective(self, call: Callable[..., JavaObject], *arguments: Any) -> JavaObject:
        if self._closed:
            raise RuntimeError(f"rank {self.rank}: the communicator is closed")
        return self._launcher.wait(lambda: call(*arguments))

    def _all_gather(self, call: str, values: Sequence[int]) -> list[tuple[int, ...]]:
        """Every rank's values. It involves no stream."""
        message = struct.pack(f"<{len(values)}q", *values)
        messages = wait_for(lambda: list(map(bytes, self._java.collectives().allGather(call, message))), self.abort)
        return [struct.unpack(f"<{len(theirs) // 8}q", theirs) for theirs in messages]

    def _node_of_each_rank(self) -> list[int]:
        with translated():
            return [int(node) for node in self._java.topology().nodeOfRank()]

    def _adopt(self, tensor: JavaObject, owner: torch.Tensor | None = None) -> torch.Tensor:
        """Java's memory, kept for as long as torch refers to it, and with it any `owner`."""
        key = object(), owner

        def release() -> None:
            if not is_forked() and key in self._windows:
                self._windows.remove(key)
                tensor.close()
                self._close_if_unused()

        self._windows.add(key)
        return view_of(tensor, self.device, release)

    def _close_if_unused(self) -> None:
        if self._closed and not self._windows:
            atexit.unregister(self._close_at_exit)
            self._launcher.close(self._java)

    def _close_at_exit(self) -> None:
        if not is_forked() and any(launcher.is_used_by_another_thread() for launcher in list(self._launchers)):
            self.abort()  # or a daemon's wait would hold up the exit until its deadline
        self._windows.clear()
        self._closed = False
        self.close()


def _made_elastic(builder: JavaObject, elastic: bool | int) -> JavaObject:
    return builder if elastic is False else builder.elastic() if elastic is True else builder.elastic(elastic)


class _AllGather:
    """Set-up's messages, through a process group. They all have the same length."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self._group = group
        self._error: Exception | None = None
        self._device = resolve_device("cpu" if torch.device("cpu") in group._device_types else "cuda")

    def exchange(self, message: JavaObject) -> JavaObject:
        try:
            own = torch.frombuffer(bytearray(message), dtype=torch.uint8).to(self._device)
            parts = [torch.empty_like(own) for _ in range(self._group.size())]
            self._group.allgather([parts], [own]).wait()
            return java.ArrayList([jpype.JArray(jpype.JByte)(bytes(part.tolist())) for part in parts])
        except Exception as error:
            self._error = error
            raise

    def raise_any_error(self) -> None:
        if self._error is not None:
            raise self._error from None
