"""A custom weight loader for SGLang, `shunt.sglang.load`. See docs/refit.md."""

import json
from collections.abc import Sequence
from typing import Any

import torch

from shunt._receiver import Fleet, Receiver

_REQUEST = "shunt.request"
_receivers: dict[torch.nn.Module, Receiver] = {}


def request(
    *, connect: dict[str, Any] | None = None, catch_up: dict[str, Any] | None = None, invalidate: bool = False
) -> list[tuple[str, torch.Tensor]]:
    """The `named_tensors` of `update_weights_from_tensor`. With no arguments, workers take part in a trainer's run."""
    text = json.dumps({"connect": connect, "catch_up": catch_up, "invalidate": invalidate})
    return [(_REQUEST, torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8))]


def load(model: torch.nn.Module, named_tensors: Sequence[tuple[str, torch.Tensor]]) -> None:
    """Carries out a `request` on one worker."""
    from sglang.srt.runtime_context import get_parallel  # a trainer makes requests without SGLang

    if [name for name, _ in named_tensors] != [_REQUEST]:
        raise ValueError("this loader takes no weights, but only what shunt.sglang.request returns")
    asked = json.loads(bytes(named_tensors[0][1].tolist()))
    if asked["connect"] is not None:
        if model in _receivers:
            _receivers.pop(model).close()
        parallel = get_parallel()
        worker = parallel.pp_rank * parallel.tp_size + parallel.tp_rank
        fleet = Fleet(**asked["connect"])
        _receivers[model] = Receiver(fleet, model, model.config, worker, parallel.tp_rank, parallel.tp_size)
    elif model in _receivers:
        _receivers[model].update(asked["catch_up"], asked["invalidate"])
    else:
        raise RuntimeError("an update needs the job's settings; send request(connect=...) first")
