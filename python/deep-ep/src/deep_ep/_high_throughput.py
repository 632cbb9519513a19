"""Dispatch and combine with packed rows: `Buffer`'s normal mode, and `ElasticBuffer`.

What a dispatch returns as its handle keeps only the ids. A later call on it routes them again, unless it is the
combine that follows. So any number of handles may be kept, by any buffer of the same ranks, at no cost in the pool.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from deep_ep._arguments import Tokens, check_matrix, check_tensor, split_tokens
from deep_ep._pool import Pool, Slot
from shunt._formats import round_up, values_per_element
from shunt._launcher import is_capturing
from shunt._settings import HandleSettings
from shunt._steps import Counts, Steps

_FEWEST_TOKENS = 256


@dataclass(eq=False)
class Routing:
    ids: torch.Tensor
    experts: int
    max_tokens: int  # of any rank, in this call
    room: int  # the tokens that its handles hold at least; the same on all ranks
    expanded: bool = False
    alignment: int = 1
    rows: int | None = None  # a bound, or else counted by dispatch
    is_counted: bool = False
    slot: Slot | None = None


class Delivery(NamedTuple):
    x: Tokens
    ids: torch.Tensor | None
    weights: torch.Tensor | None
    counts: Counts  # until the next call


class HighThroughput:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._read_by_graphs: list[torch.Tensor] = []

    def dispatch(
        self,
        routing: Routing,
        x: Tokens,
        weights: torch.Tensor | None,
        with_ids: bool,
        column_major_scales: bool = False,
    ) -> Delivery:
        tokens, scales = split_tokens(x)
        has_one_scale = scales is not None and scales.dim() == 1
        if scales is None:
            settings = _settings(routing, tokens.size(1), tokens.dtype)
        else:
            scales = scales[:, None] if has_one_scale else scales
            check_matrix("the scales of x", scales)
            settings = _settings(
                routing,
                tokens.size(1) * values_per_element(tokens.dtype),
                torch.bfloat16,
                forwarding=(tokens.dtype, scales.dtype, scales.size(1)),
                scale_layout="column_major" if column_major_scales else "row_major",
            )
        slot = self.pool.take(routing.experts, settings)
        steps = slot.steps
        steps.check_tokens(tokens, scales, routing.ids)
        self._route(steps, routing, weights, routing.rows)
        if routing.rows is None:
            routing.rows, routing.is_counted = steps.count_rows(), True

        id_type = routing.ids.dtype if with_ids and not routing.expanded else None
        outputs = steps.allocate(tokens, (routing.rows,), id_type, weights is not None)
        steps.dispatch(tokens, scales, steps.describe(outputs))
        routing.slot, slot.holder = slot, routing
        received: Tokens = outputs.tokens
        if (received_scales := steps.present_scales(outputs.scales, outputs.tokens)) is not None:
            received = outputs.tokens, received_scales[:, 0] if has_one_scale else received_scales
        return Delivery(received, outputs.ids, outputs.weights, steps.counts)

    def check_combine(
        self, routing: Routing, x: torch.Tensor, weights: torch.Tensor | None, addends: Sequence[torch.Tensor]
    ) -> None:
        check_matrix("x", x)
        # Without a count, the kernels check that there are enough.
        rows = max(x.size(0), routing.rows or 0) if routing.is_counted else x.size(0)
        check_tensor("x", x, (rows, x.size(1)), routing.ids, torch.bfloat16, torch.float16, torch.float32)
        if weights is not None:
            shape = (rows,) if routing.expanded else (rows, routing.ids.size(1))
            check_tensor("topk_weights", weights, shape, x, torch.float32)
        if len(addends) > 2:
            raise ValueError(f"bias is at most two tensors, but got {len(addends)}; add some of them first")
        for addend in addends:
            check_tensor("bias", addend, (routing.ids.size(0), x.size(1)), x, x.dtype, torch.float32)

    def combine(self, routing: Routing, x: torch.Tensor, addends: Sequence[torch.Tensor] = ()) -> torch.Tensor:
        output = x.new_empty((routing.ids.size(0), x.size(1)))
        self._routed(routing, x).combine(x, output, addends=addends)
        return output

    def combine_with_weights(
        self, routing: Routing, x: torch.Tensor, weights: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each entry gets the weight that its own expert's rank has for it."""
        return self._routed(routing, x).combine_backward(x, weights, routing.ids.size(0))

    def _routed(self, routing: Routing, x: torch.Tensor) -> Steps:
        slot = routing.slot
        if slot is not None and slot.steps.group is self.pool.groups.get(routing.experts) and slot.claim(routing, x):
            slot.steps.expect_rows(x.size(0))
            return slot.steps
        steps = self.pool.take(routing.experts, _settings(routing, x.size(1), x.dtype)).steps
        self._route(steps, routing, None, x.size(0))
        return steps

    def _route(self, steps: Steps, routing: Routing, weights: torch.Tensor | None, rows: int | None) -> None:
        if routing.slot is not None and is_capturing(routing.ids.device):
            self._read_by_graphs.append(routing.ids)  # the graph may outlive the handle
        steps.route(routing.ids, weights, rows)


def most_rows(routing: Routing, ranks: int, local_experts: int) -> int:
    """That any routing can bring to a rank."""
    tokens = ranks * routing.max_tokens
    if not routing.expanded:
        return tokens
    rows = tokens * min(routing.ids.size(1), local_experts) + (routing.alignment - 1) * local_experts
    return round_up(rows, routing.alignment)


def _settings(routing: Routing, hidden: int, dtype: torch.dtype, **formats: object) -> HandleSettings:
    # Doubling keeps the number of sizes small, and what they have all taken within twice the last one's.
    max_tokens = max(_FEWEST_TOKENS, 1 << (routing.room - 1).bit_length())
    return HandleSettings(
        "expert_major" if routing.expanded else "flat",
        max_tokens,
        routing.ids.size(1),
        hidden,
        dtype,
        alignment=routing.alignment if routing.expanded else 1,
        **formats,  # type: ignore[arg-type]
    )
