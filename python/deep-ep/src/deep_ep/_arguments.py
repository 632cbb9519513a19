"""What the interfaces' arguments have in common."""

from typing import TypeAlias

import torch

from deep_ep.utils import EventHandle, EventOverlap

Tokens: TypeAlias = torch.Tensor | tuple[torch.Tensor, torch.Tensor]
Bias: TypeAlias = torch.Tensor | tuple[torch.Tensor | None, ...] | None
Event: TypeAlias = EventOverlap | EventHandle | None

_WAYS_OUT = {
    "comm": "pass a torch.distributed group",
    "use_nvfp4": "dispatch in BF16 or FP8, or use shunt.Recipe.nvfp4",
    "use_logfmt": "leave it out, or use the combine_format of shunt's own handles",
}


def refuse(call: str, **arguments: object) -> None:
    """Each of these would change the result, so it must not be ignored. None, False and 0 ask for nothing."""
    for name, value in arguments.items():
        if value is not None and not (isinstance(value, int) and value == 0):
            way_out = _WAYS_OUT.get(name, "leave it out")
            raise NotImplementedError(f"Shunt's deep_ep cannot honour {name} in {call}; {way_out}")


def split_tokens(x: Tokens) -> tuple[torch.Tensor, torch.Tensor | None]:
    payload, scales = x if isinstance(x, tuple | list) else (x, None)
    check_matrix("x", payload)
    return payload, scales


def addends_of(bias: Bias) -> list[torch.Tensor]:
    return [tensor for tensor in (bias if isinstance(bias, tuple | list) else (bias,)) if tensor is not None]


def check_matrix(name: str, tensor: torch.Tensor) -> None:
    if tensor.dim() != 2:
        raise ValueError(f"{name} must have two dimensions, but its shape is {list(tensor.shape)}")


def check_tensor(
    name: str, tensor: torch.Tensor, shape: tuple[int, ...], like: torch.Tensor, *dtypes: torch.dtype
) -> None:
    """Before anything is sent, so that the peers are not left inside a call."""
    if tensor.shape != shape or tensor.dtype not in dtypes or tensor.device != like.device:
        raise ValueError(
            f"{name} must be {' or '.join(map(str, dtypes))} {list(shape)} on {like.device},"
            f" but is {tensor.dtype} {list(tensor.shape)} on {tensor.device}"
        )


def check_routing(x: torch.Tensor, topk_idx: torch.Tensor, topk_weights: torch.Tensor | None) -> None:
    check_matrix("topk_idx", topk_idx)
    shape = x.shape[0], topk_idx.shape[1]
    check_tensor("topk_idx", topk_idx, shape, x, torch.int64, torch.int32)
    if topk_weights is not None:
        check_tensor("topk_weights", topk_weights, shape, x, torch.float32)
