"""The backward pass of a handle.

It routes again, on high-throughput handles of its own. So a batch keeps only its ids between the two passes, and one
handle serves any number of layers and micro-batches.
"""

import torch

from shunt._settings import HandleSettings, Layout
from shunt._steps import Steps


class Backward:
    """Low latency's rows come in the same order as high throughput's, with gaps that `counts` describe."""

    def __init__(self, forward: Steps) -> None:
        self._forward = forward
        self._by_hidden: dict[int, Steps] = {}

    def scatter(
        self, gradients: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor | None, counts: torch.Tensor, rows: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each token's gradient at each of its `rows` rows, and those rows' weights if it is given any; else zeros."""
        steps = self._steps(gradients.size(1))
        outputs = steps.allocate(gradients, (rows,), None, with_weights=weights is not None)
        row_weights = gradients.new_zeros(rows, dtype=torch.float32) if outputs.weights is None else outputs.weights
        outputs.tokens.zero_()
        row_weights.zero_()
        steps.route(ids, weights, rows)
        steps.dispatch(gradients, None, steps.describe(outputs))
        return self._with_gaps(outputs.tokens, counts), self._with_gaps(row_weights, counts)

    def gather(
        self, rows: torch.Tensor, row_weights: torch.Tensor, ids: torch.Tensor, counts: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The gradients of the tokens and of their weights, from those of the rows and of theirs."""
        steps = self._steps(rows.size(-1))
        rows, row_weights = self._without_gaps(rows, counts), self._without_gaps(row_weights, counts)
        steps.route(ids, None, rows.size(0))
        return steps.combine_backward(rows, row_weights, ids.size(0))

    def follow_placement(self) -> None:
        """Collective. With unplaced experts there is no backward pass, and the next one will say so."""
        if self._forward.java.placement().unplaced().isEmpty():
            for steps in self._by_hidden.values():
                self._follow(steps)

    def close(self) -> None:
        for steps in self._by_hidden.values():
            steps.close()

    def _steps(self, hidden: int) -> Steps:
        if hidden not in self._by_hidden:
            forward = self._forward.settings
            layout: Layout = "expert_major" if self._forward.expert_major else "flat"
            plain = HandleSettings(layout, forward.max_tokens, forward.top_k, hidden, forward.dtype, lane=forward.lane)
            settings = plain._replace(
                alignment=forward.alignment, capacity=forward.capacity, drop_overflow=forward.drop_overflow
            )
            self._by_hidden[hidden] = Steps(self._forward.group._for_backward(), settings)
        self._follow(self._by_hidden[hidden])
        return self._by_hidden[hidden]

    def _follow(self, steps: Steps) -> None:
        placement = self._forward.java.placement()
        if steps.java.placement() != placement:
            steps.group._communicator._collective(steps.java.setPlacement, placement)

    def _order(self, counts: torch.Tensor) -> torch.Tensor:
        """Low latency's rows that are filled, and then those that are not."""
        is_gap = torch.arange(self._forward.row_shape[1], device=counts.device) >= counts[:, None]
        return is_gap.flatten().argsort(stable=True)

    def _without_gaps(self, rows: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        return rows if self._forward.high_throughput else rows.flatten(0, 1).index_select(0, self._order(counts))

    def _with_gaps(self, rows: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        if self._forward.high_throughput:
            return rows
        return torch.unflatten(rows.index_select(0, self._order(counts).argsort()), 0, self._forward.row_shape)
