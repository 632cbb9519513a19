"""Dispatch and combine."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling

from shunt import _formats as formats
from shunt import _ops
from shunt._backward import Backward
from shunt._jvm import JavaObject, is_forked
from shunt._placement import Placement, java_placement, table_of
from shunt._settings import HandleSettings
from shunt._steps import Outputs, Steps

if TYPE_CHECKING:
    from shunt._group import EpGroup

_serial_numbers = itertools.count()


@dataclass(eq=False, repr=False)
class Received:
    """What dispatch gives a rank's experts, and combine takes back. docs/python.md has the shapes.

    Attributes:
        tokens: the rows; with scales, their payload.
        scales: if dispatch quantizes or forwards.
        counts: the rows of each local expert, or if rank-major of each source.
        ids: each row's top-k ids, or with high throughput and expert-major its expert. -1 is none.
        weights: those of the ids, or of the rows, if dispatch had weights that combine will not apply.
        ends: with high throughput, where each expert's rows end, before their padding.
    """

    tokens: Tensor
    scales: Tensor | None
    counts: Tensor
    ids: Tensor | None
    weights: Tensor | None
    ends: Tensor | None
    _source_ids: Tensor | None = None
    _source_weights: Tensor | None = None
    _turn: object = None  # None if the dispatch was compiled, and so cannot be checked
    _java: JavaObject = None


class Counters(NamedTuple):
    """What one rank has counted on a handle.

    Attributes:
        rows: by expert, the tokens of this rank that went to it.
        bytes: by rank, what went to it and came back.
        waited: by rank, the seconds that the whole group has waited for it.
    """

    rows: list[int]
    bytes: list[int]
    waited: list[float]


class EpHandle:
    """Routes one batch at a time: `dispatch`, your experts, `combine`. It may serve any number of layers in turn.

    Every rank makes the same calls in the same order, with or without gradients alike. They run on the current stream.
    Make one with `EpGroup.new_handle`.
    """

    def __init__(self, group: "EpGroup", settings: HandleSettings, exact: bool) -> None:
        self._steps = steps = Steps(group, settings)
        self._backward = Backward(steps)
        self._exact = exact
        self._has_ids = steps.high_throughput or not steps.expert_major
        self._has_scales = steps.scale_type is not None
        self._has_ends = steps.high_throughput
        self._delivers_weights = not settings.weights_in_combine
        self._scale_layout = settings.scale_layout
        self._turn = object()
        self._name = f"{next(_serial_numbers)}: {settings} {steps.row_shape} {len(group.local_experts)} {exact}"
        _ops.handles[self._name] = self
        group._handles.append(self)

    def dispatch(
        self,
        tokens: Tensor,
        ids: Tensor,
        weights: Tensor | None = None,
        *,
        scales: Tensor | None = None,
        out: Received | None = None,
        split: bool = False,
    ) -> Received:
        """Sends each token to its experts, and returns this rank's.

        Rows past a count are undefined; while gradients are enabled, they are zeros unless `out` is given.

        Args:
            tokens: `[B, H]`. B may be 0, and may differ between ranks.
            ids: `[B, K]`, int32 or int64. -1 is no route.
            weights: `[B, K]`. They may be left for combine.
            scales: `[B, S]`, if the handle forwards them.
            out: from `allocate_received`. Peers can write it directly, which is faster.
            split: only sends, and leaves the rest to `complete`.
        """
        if weights is not None and weights.dtype != torch.float32:
            weights = weights.float()
        zeroed = is_grad_enabled()
        differentiable = zeroed and _any_requires_grad(tokens, weights)
        if differentiable:
            _refuse_gradients("dispatch", out=out is not None, split=split, quantization=self._has_scales)
        if is_compiling():
            if out is not None or split:
                return torch.compiler.disable(self.dispatch)(tokens, ids, weights, scales=scales, out=out, split=split)  # type: ignore[no-any-return]
            return self._dispatch_operator(tokens, scales, ids, weights, zeroed)

        if out is not None:
            received = self._dispatch_into(out, tokens, scales, ids, weights, split)
        elif differentiable:
            received = self._dispatch_operator(tokens, scales, ids, weights, zeroed)
        else:
            (rows, row_scales, counts, row_ids, row_weights), ends = self._dispatch(
                tokens, scales, ids, weights, zeroed, split
            )
            assert counts is not None
            row_scales = self._steps.present_scales(row_scales, rows)
            received = Received(rows, row_scales, counts, row_ids, row_weights, ends, ids, weights)
        received._turn = self._turn
        return received

    def combine(
        self,
        results: Tensor,
        received: Received,
        weights: Tensor | None = None,
        *,
        addends: Sequence[Tensor] = (),
        dtype: torch.dtype | None = None,
        out: Tensor | None = None,
        split: bool = False,
    ) -> Tensor:
        """Returns each of this rank's tokens, `[B, H]`, as the sum of its experts' results.

        Args:
            results: shaped as `received.tokens`.
            received: what this handle's last dispatch returned.
            weights: `[B, K]`, for the expert-major layout. They replace any that dispatch had.
            addends: up to two tensors `[B, H]`, such as a shared expert's output, added before the last rounding.
            dtype: `torch.float32` leaves out that rounding.
            out: where to write the result.
            split: only sends, and leaves the rest to `complete`. Leave `results` alone until then.
        """
        ids = received._source_ids
        if ids is None:
            raise ValueError("combine needs what dispatch returned, but got tensors that no dispatch has filled")
        is_new, compiling = weights is not None, is_compiling()
        if weights is not None:
            weights = weights.float()
        elif not self._delivers_weights:
            weights = received._source_weights
        differentiable = is_grad_enabled() and _any_requires_grad(results, weights, received.tokens, *addends)
        if differentiable:
            _refuse_gradients("combine", out=out is not None, split=split)
        if compiling:
            if out is not None or split:
                given = weights if is_new else None
                eager = torch.compiler.disable(self.combine)
                return eager(results, received, given, addends=addends, dtype=dtype, out=out, split=split)  # type: ignore[no-any-return]
        elif received._turn is not self._turn and received._turn is not None:
            raise ValueError(
                "combine needs what this handle's last dispatch returned, but got another's;"
                " use a handle for each batch that is in flight"
            )
        if differentiable or compiling:
            arguments = list(addends), is_new, dtype or results.dtype, ids, received.counts, received.tokens
            out = _ops.combine(self._name, results, weights, *arguments)
            assert out is not None
            return out
        if out is None:
            out = results.new_empty(ids.shape[0], self._steps.settings.hidden, dtype=dtype)
        self._steps.combine(results, out, weights if is_new else None, addends, split)
        return out

    def complete(self) -> None:
        """Finishes a split call, whose result is undefined until then. In between, it holds no SM."""
        (torch.compiler.disable(self._steps.complete) if is_compiling() else self._steps.complete)()

    def allocate_received(self) -> Received:
        """Collective: tensors for `dispatch(out=...)`, with the tokens in a window and any ids as int32."""
        steps = self._steps
        communicator = steps.group._communicator
        made = communicator._collective(steps.java.allocateReceived, formats.java_layout(self._scale_layout))
        tokens = communicator._adopt(made.tokens())
        scales = communicator._adopt(made.quantized().scales()) if made.hasScales() else None
        counts = ends = None
        if made.hasCounts():
            counts = communicator._adopt(made.expertCounts() if steps.expert_major else made.rankCounts())
        ids = communicator._adopt(made.ids()) if made.hasIds() else None
        weights = communicator._adopt(made.weights()) if made.hasWeights() else None
        weights = weights if self._delivers_weights else None
        described = steps.describe(Outputs(tokens, scales, counts, ids, weights))
        if counts is None:
            counts, ends = torch.empty_like(steps.counts.experts), torch.empty_like(steps.counts.experts)
        return Received(tokens, steps.present_scales(scales, tokens), counts, ids, weights, ends, _java=described)

    def allocate_expert_output(self) -> Tensor:
        """Collective: a tensor for the experts' results, in a window, so that peers can read it without staging."""
        communicator = self._steps.group._communicator
        return communicator._adopt(communicator._collective(self._steps.java.allocateExpertOutput))

    def placement(self) -> list[list[int]]:
        """For each rank, the expert in each of its slots now, or -1."""
        return table_of(self._steps.java.placement())

    def set_placement(self, placement: Placement) -> None:
        """Collective, between steps: serves another with the same slots, in captured graphs too.

        The caller has moved the weights, which `Rebalancer.move` would do as well. No backward pass may be owed.
        """
        group = self._steps.group
        group._communicator._collective(
            self._steps.java.setPlacement, java_placement(group._settings.experts, placement)
        )
        self._backward.follow_placement()

    def counters(self) -> Counters:
        """Since `reset_counters`, if the group counts. It waits for the current stream."""
        counted = self._steps.launcher.wait_on_stream(self._steps.java.counters)
        waited = [int(duration.toNanos()) / 1e9 for duration in counted.waited()]
        return Counters(list(map(int, counted.rows())), list(map(int, counted.bytes())), waited)

    def reset_counters(self) -> None:
        """Starts the rows and bytes from zero."""
        self._steps.launcher.enqueue(self._steps.java.resetCounters)

    def close(self) -> None:
        """Gives its memory back to the group, which closes its handles by itself."""
        if not is_forked() and _ops.handles.pop(self._name, None) is not None:
            self._steps.group._handles.remove(self)
            self._backward.close()
            self._steps.close()

    def __enter__(self) -> "EpHandle":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _allocate(self, like: Tensor, rows: tuple[int, ...], ids: Tensor, weights: Tensor | None) -> Outputs:
        id_type = ids.dtype if self._has_ids else None
        return self._steps.allocate(like, rows, id_type, weights is not None and self._delivers_weights)

    def _dispatch(
        self, tokens: Tensor, scales: Tensor | None, ids: Tensor, weights: Tensor | None, zeroed: bool, split: bool
    ) -> tuple[Outputs, Tensor | None]:
        steps = self._steps
        steps.launcher.check_device(tokens, "tokens")  # since the outputs are made like them
        rows = steps.row_shape
        if steps.high_throughput:
            self._route(tokens, scales, ids, weights)
            rows = (steps.count_rows(),) if self._exact else rows
        outputs = self._allocate(tokens, rows, ids, weights)
        if zeroed and not self._exact:  # or a NaN that no expert needs would reach the gradient of its weights
            for tensor in (outputs.tokens, outputs.scales, outputs.weights):
                if tensor is not None and tensor.numel() > 0:
                    tensor.view(torch.uint8).zero_()
        keeping = outputs if split else None
        if steps.high_throughput:
            steps.dispatch(tokens, scales, steps.describe(outputs), split_keeping=keeping)
            return outputs._replace(counts=steps.counts.experts.clone()), steps.counts.expert_ends.clone()
        steps.dispatch(tokens, scales, steps.describe(outputs), ids, weights, keeping)
        self._turn = object()
        return outputs, None

    def _route(self, tokens: Tensor, scales: Tensor | None, ids: Tensor, weights: Tensor | None) -> None:
        self._steps.check_tokens(tokens, scales, ids)
        self._steps.route(ids, weights)
        self._turn = object()

    def _dispatch_into(
        self, out: Received, tokens: Tensor, scales: Tensor | None, ids: Tensor, weights: Tensor | None, split: bool
    ) -> Received:
        steps = self._steps
        if out._java is None:
            raise ValueError("out must come from allocate_received, but is what a dispatch without it returned")
        keeping = out if split else None
        if out.ends is None:
            steps.dispatch(tokens, scales, out._java, ids, weights, keeping)
            self._turn = object()
        else:
            self._route(tokens, scales, ids, weights)
            steps.dispatch(tokens, scales, out._java, split_keeping=keeping)
            out.counts.copy_(steps.counts.experts)
            out.ends.copy_(steps.counts.expert_ends)
        out._source_ids, out._source_weights = ids, weights
        return out

    def _dispatch_operator(
        self, tokens: Tensor, scales: Tensor | None, ids: Tensor, weights: Tensor | None, zeroed: bool
    ) -> Received:
        rows, row_scales, counts, row_ids, row_weights, ends = _ops.dispatch(
            self._name, tokens, scales, ids, weights, zeroed
        )
        return Received(
            rows,
            formats.present_scales(self._scale_layout, row_scales, rows.size(-2)) if self._has_scales else None,
            counts,
            row_ids if self._has_ids else None,
            row_weights if weights is not None and self._delivers_weights else None,
            ends if self._has_ends else None,
            ids,
            weights,
        )


def _any_requires_grad(*tensors: Tensor | None) -> bool:
    return any(tensor is not None and tensor.requires_grad for tensor in tensors)


def _refuse_gradients(call: str, **options: bool) -> None:
    for option, is_used in options.items():
        if is_used:
            raise ValueError(
                f"{call} with {option} has no gradient, but one of its tensors requires one;"
                " use torch.no_grad(), or detach them"
            )
