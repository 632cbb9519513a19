"""Dispatch and combine as custom operators, with their gradients.

An operator names its handle by a string that includes the handle's shapes, since compiled graphs are cached across
runs. One that has no such output returns an empty tensor in its place. All have an ordered effect, so that a compiler
neither drops nor reorders them.
"""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from shunt._handle import EpHandle

handles: dict[str, "EpHandle"] = {}


def _find(name: str) -> "EpHandle":
    if name not in handles:
        raise RuntimeError("this call needs an open handle, but its handle or group has been closed")
    return handles[name]


@torch.library.custom_op("shunt::dispatch", mutates_args=())
def dispatch(
    handle: str, tokens: Tensor, scales: Tensor | None, ids: Tensor, weights: Tensor | None, zeroed: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The received tokens, scales, counts, ids and weights, and where each expert's rows end."""
    outputs, ends = _find(handle)._dispatch(tokens, scales, ids, weights, zeroed, split=False)
    return _with_placeholders(tokens, (*outputs, ends))  # type: ignore[return-value]


@dispatch.register_fake
def _(
    handle: str, tokens: Tensor, scales: Tensor | None, ids: Tensor, weights: Tensor | None, zeroed: bool
) -> tuple[Tensor, ...]:
    found = _find(handle)
    rows: tuple[Any, ...] = (torch.library.get_ctx().new_dynamic_size(),) if found._exact else found._steps.row_shape
    outputs = found._allocate(tokens, rows, ids, weights)
    if not found._steps.high_throughput:
        return _with_placeholders(tokens, (*outputs, None))
    counts, ends = (tokens.new_empty(found._steps.counts.experts.shape, dtype=torch.int32) for _ in range(2))
    return _with_placeholders(tokens, (*outputs._replace(counts=counts), ends))


def _with_placeholders(like: Tensor, tensors: tuple[Tensor | None, ...]) -> tuple[Tensor, ...]:
    return tuple(like.new_empty(0, dtype=torch.int32) if tensor is None else tensor for tensor in tensors)


@torch.library.custom_op("shunt::combine", mutates_args=())
def combine(
    handle: str,
    results: Tensor,
    weights: Tensor | None,
    addends: list[Tensor],
    weights_are_new: bool,
    dtype: torch.dtype,
    ids: Tensor,
    counts: Tensor,
    received: Tensor,
) -> Tensor:
    """The last three are of the dispatch. `received` is not read, but has every rank run that one's backward pass."""
    output = results.new_empty((ids.size(0), results.size(-1)), dtype=dtype)
    _find(handle)._steps.combine(results, output, weights if weights_are_new else None, addends)
    return output


@combine.register_fake
def _(
    handle: str,
    results: Tensor,
    weights: Tensor | None,
    addends: list[Tensor],
    weights_are_new: bool,
    dtype: torch.dtype,
    ids: Tensor,
    counts: Tensor,
    received: Tensor,
) -> Tensor:
    return results.new_empty((ids.size(0), results.size(-1)), dtype=dtype)


@torch.library.custom_op("shunt::scatter_gradients", mutates_args=())
def scatter_gradients(
    handle: str, gradients: Tensor, ids: Tensor, weights: Tensor | None, counts: Tensor, rows: list[int]
) -> tuple[Tensor, Tensor]:
    return _find(handle)._backward.scatter(gradients, ids, weights, counts, math.prod(rows))


@scatter_gradients.register_fake
def _(
    handle: str, gradients: Tensor, ids: Tensor, weights: Tensor | None, counts: Tensor, rows: list[int]
) -> tuple[Tensor, Tensor]:
    return gradients.new_empty((*rows, gradients.size(1))), gradients.new_empty(rows, dtype=torch.float32)


@torch.library.custom_op("shunt::gather_gradients", mutates_args=())
def gather_gradients(
    handle: str, rows: Tensor, row_weights: Tensor, ids: Tensor, counts: Tensor
) -> tuple[Tensor, Tensor]:
    return _find(handle)._backward.gather(rows, row_weights, ids, counts)


@gather_gradients.register_fake
def _(handle: str, rows: Tensor, row_weights: Tensor, ids: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    return rows.new_empty((ids.size(0), rows.size(-1))), rows.new_empty(ids.shape, dtype=torch.float32)


def _save_dispatch(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.handle, _, _, ids, weights, _ = inputs
    ctx.has_weights = weights is not None and _find(ctx.handle)._delivers_weights
    ctx.save_for_backward(ids, output[2])


def _dispatch_backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    ids, counts = ctx.saved_tensors
    rows, row_weights = gradients[0], gradients[4]
    if not ctx.has_weights:
        entries = () if _find(ctx.handle)._steps.expert_major else (ids.size(1),)
        row_weights = rows.new_zeros((*rows.shape[:-1], *entries), dtype=torch.float32)
    of_tokens, of_weights = gather_gradients(ctx.handle, rows, row_weights, ids, counts)
    return None, of_tokens, None, None, of_weights if ctx.has_weights else None, None


def _save_combine(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.handle, results, weights, addends, _, _, ids, counts, _ = inputs
    ctx.rows, ctx.dtype = results.shape[:-1], results.dtype
    ctx.addend_types = [addend.dtype for addend in addends]
    ctx.save_for_backward(ids, counts, weights, results if weights is not None and weights.requires_grad else None)


def _combine_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    ids, counts, weights, results = ctx.saved_tensors
    of_results, row_weights = scatter_gradients(ctx.handle, gradient.to(ctx.dtype), ids, weights, counts, ctx.rows)
    of_weights = None
    if results is not None:
        # Only the weights' gradients go back, beside rows of one element.
        of_row_weights = (of_results.float() * results).sum(-1)
        _, of_weights = gather_gradients(ctx.handle, results.new_zeros((*ctx.rows, 1)), of_row_weights, ids, counts)
    if weights is not None:
        of_results = (of_results * row_weights[..., None]).to(ctx.dtype)
    return None, of_results, of_weights, [gradient.to(dtype) for dtype in ctx.addend_types], *[None] * 5


dispatch.register_autograd(_dispatch_backward, setup_context=_save_dispatch)
combine.register_autograd(_combine_backward, setup_context=_save_combine)
for _operator in (dispatch, combine, scatter_gradients, gather_gradients):
    _operator.register_effect(torch.library.EffectType.ORDERED)  # type: ignore[attr-defined]
