"""A worker of an inference engine, as a rank of a refit. Its settings come over the engine's own control plane."""

from dataclasses import dataclass, field
from typing import Any

import torch

from shunt._communicator import Communicator
from shunt._engine_state import engine_state
from shunt._refitter import Refitter


@dataclass
class Job:
    """Where an engine's workers meet others. They are its ranks from `first_rank` on."""

    rendezvous: str
    token: str = field(repr=False)
    size: int
    first_rank: int
    timeout: float | None = None

    def connect(self, worker: int, device: torch.device, elastic: bool | int = False) -> Communicator:
        rank = self.first_rank + worker
        return Communicator.connect(
            self.rendezvous, rank, self.size, token=self.token, device=device, timeout=self.timeout, elastic=elastic
        )


@dataclass(kw_only=True)
class Fleet(Job):
    """The elastic job of a trainer and its servers, with the settings of the trainer's `Refitter`."""

    shapes: dict[str, list[int]]
    starting_ranks: int | None = None
    changes_only: bool = False
    checksum: bool = False
    strict: bool = False
    release_staging: bool = False
    rules: str | None = None


class Receiver:
    def __init__(
        self, fleet: Fleet, model: torch.nn.Module, config: Any, worker: int, tp_rank: int, tp_size: int
    ) -> None:
        self._worker = worker
        self._model = model
        self._addresses = self._addresses_now()
        state = engine_state(model, config, fleet.shapes, tp_rank, tp_size, rules=fleet.rules)
        self._communicator = fleet.connect(worker, next(model.parameters()).device, fleet.starting_ranks or True)
        try:
            self.refitter = Refitter(
                self._communicator,
                target=state,
                changes_only="device" if fleet.changes_only else None,
                checksum=fleet.checksum,
                strict=fleet.strict,
                release_staging=fleet.release_staging,
            )
        except BaseException:
            self.close()
            raise

    def update(self, catch_up: dict[str, Any] | None, invalidate: bool) -> None:
        """Takes part in the trainer's run; or with `catch_up`, the fields of a `Job`, in a copy among servers."""
        if self._addresses_now() != self._addresses:
            raise RuntimeError("the engine has moved its parameters since the refit was set up; set it up again")
        if invalidate:
            self.refitter.invalidate()
        if catch_up is None:
            self.refitter.run()
            return
        with Job(**catch_up).connect(self._worker, self._communicator.device) as servers:
            self.refitter.catch_up(servers)

    def close(self) -> None:
        self._communicator.close()

    def _addresses_now(self) -> list[int]:
        return [parameter.data_ptr() for parameter in self._model.parameters()]
