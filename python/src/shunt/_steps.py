"""The calls of one Java handle, on torch tensors and with no autograd. `EpHandle` and `deep_ep` are built on it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from shunt import _formats as formats
from shunt._jvm import JavaObject, java, translated
from shunt._settings import HandleSettings
from shunt._tensors import java_dtype, view_of, wrap

if TYPE_CHECKING:
    from shunt._group import EpGroup


class Outputs(NamedTuple):
    """What a dispatch fills. The scales are shaped as their memory is."""

    tokens: torch.Tensor
    scales: torch.Tensor | None
    counts: torch.Tensor | None
    ids: torch.Tensor | None
    weights: torch.Tensor | None


class Counts(NamedTuple):
    """High throughput's counts, in the handle's memory. Each `route` overwrites them."""

    experts: torch.Tensor
    expert_ends: torch.Tensor
    rank_ends: torch.Tensor


class Steps:
    """Creating it is collective. Peers cannot tell a `twin` from the handle that was made before it."""

    def __init__(self, group: "EpGroup", settings: HandleSettings, twin: bool = False) -> None:
        self.group = group
        self.settings = settings
        self.high_throughput = group._settings.algorithm == "high_throughput"
        self.expert_major = settings.layout == "expert_major"
        self.launcher = launcher = group._launcher
        self._describe_tokens()
        with translated():
            config = settings.to_java()
            if self.scale_type is not None:
                formats.java_layout(settings.scale_layout).typeFor(java_dtype(self.scale_type))
        self.java = group._communicator._collective(group._java.newTwin if twin else group._java.newHandle, config)

        # The shape of the received rows: [N] at most, or [groups, rows].
        geometry, rank = self.java.geometry(), group._communicator.rank
        self.row_shape: tuple[int, ...]
        if self.high_throughput:
            self.row_shape = (int(geometry.capacity(rank)),)
            counts = self.java.counts()
            views = counts.expertCounts(), counts.expertPrefixSums(), counts.rankPrefixSums()
            self.counts = Counts(*(view_of(view, launcher.device) for view in views))
        else:
            self.row_shape = (int(geometry.groups(rank)), int(geometry.groupRows()))
            self._route_and_dispatch = self.java.routeAndDispatch
        self._combine = self.java.combine  # JPype would bind it anew at each use
        self._received_at = lru_cache(maxsize=256)(self._new_received)
        self._pending: Any = None  # the tensors of a split call

    def _describe_tokens(self) -> None:
        settings = self.settings
        self.input_type = self.output_type = settings.dtype
        self.scale_type: torch.dtype | None = None
        self.scales_per_token = 0
        if settings.recipe is not None:
            self.output_type, self.scale_type = (
                formats.payload_type(settings.recipe),
                formats.scale_type(settings.recipe),
            )
            self.scales_per_token = formats.scale_shape(settings.recipe, "row_major", [settings.hidden])[0]
        elif settings.forwarding is not None:
            self.input_type, self.scale_type, self.scales_per_token = settings.forwarding
            self.output_type = self.input_type
        self.input_length = settings.hidden // formats.values_per_element(self.input_type)
        self.output_length = settings.hidden // formats.values_per_element(self.output_type)

    def allocate(
        self, like: torch.Tensor, rows: tuple[int, ...], id_type: torch.dtype | None, with_weights: bool
    ) -> Outputs:
        entries = rows if self.expert_major else (*rows, self.settings.top_k)
        scales = None
        if self.scale_type is not None:
            shape = (*rows, self.scales_per_token)
            scales = formats.allocate_scales(self.settings.scale_layout, self.scale_type, shape, like)
        return Outputs(
            like.new_empty(*rows, self.output_length, dtype=self.output_type),
            scales,
            None if self.high_throughput else like.new_empty(rows[0], dtype=torch.int32),
            None if id_type is None else like.new_empty(*entries, dtype=id_type),
            like.new_empty(*entries, dtype=torch.float32) if with_weights else None,
        )

    def describe(self, outputs: Outputs) -> JavaObject:
        """Java's `Received` for what `allocate` gave."""
        tokens, scales, counts, ids, weights = outputs
        return self._received_at(
            (tokens.data_ptr(), tokens.dtype, tokens.shape),
            None if scales is None else (scales.data_ptr(), scales.dtype, scales.shape),
            None if counts is None else (counts.data_ptr(), torch.int32, self.row_shape[:1]),
            None if ids is None else (ids.data_ptr(), ids.dtype, ids.shape),
            None if weights is None else (weights.data_ptr(), torch.float32, weights.shape),
        )

    def _new_received(self, tokens: Any, scales: Any, counts: Any, ids: Any, weights: Any) -> JavaObject:
        with translated():
            received = java.Received.of(java.Layout.valueOf(self.settings.layout.upper()), wrap(*tokens))
            if scales is not None:
                received = received.withScales(wrap(*scales), formats.java_layout(self.settings.scale_layout))
            if counts is not None:
                received = received.withCounts(wrap(*counts))
            if ids is not None:
                received = received.withIds(wrap(*ids))
            return received if weights is None else received.withWeights(wrap(*weights))

    def present_scales(self, scales: torch.Tensor | None, tokens: torch.Tensor) -> torch.Tensor | None:
        return None if scales is None else formats.present_scales(self.settings.scale_layout, scales, tokens.shape[-2])

    def check_tokens(self, tokens: torch.Tensor, scales: torch.Tensor | None, ids: torch.Tensor) -> None:
        """For high throughput, before `route`: refusing them after it would leave the peers inside the step."""
        self._check("tokens", tokens, self.input_type, (*ids.shape[:1], self.input_length))
        if (scales is None) != (self.settings.forwarding is None):
            raise ValueError("a handle takes scales if it was created with forwarding, and not otherwise")
        if scales is not None:
            self._check("scales", scales, self.scale_type, (*ids.shape[:1], self.scales_per_token))

    def _check(self, name: str, tensor: torch.Tensor, dtype: torch.dtype | None, shape: tuple[int, ...]) -> None:
        self.launcher.check_device(tensor, name)
        if tensor.dtype != dtype or tensor.shape != shape:
            raise ValueError(
                f"rank {self.group._communicator.rank}: dispatch needs {name} to be {dtype} {list(shape)},"
                f" but got {tensor.dtype} {list(tensor.shape)}"
            )

    def route(self, ids: torch.Tensor, weights: torch.Tensor | None, rows: int | None = None) -> None:
        """High throughput. If more than `rows` are routed here, the group fails."""
        launcher = self.launcher
        copies: list[torch.Tensor] = []
        weighting = () if weights is None else (launcher.wrap(weights, "weights", copies),)
        launcher.enqueue(self.java.route, launcher.wrap(ids, "ids", copies), *weighting)
        if rows is not None:
            self.expect_rows(rows)

    def expect_rows(self, rows: int) -> None:
        self.launcher.enqueue(self.java.expectRows, rows)

    def count_rows(self) -> int:
        """High throughput. It waits for the stream."""
        return int(self.launcher.wait_on_stream(self.java.receivedRows))

    def dispatch(
        self,
        tokens: torch.Tensor,
        scales: torch.Tensor | None,
        received: JavaObject,
        ids: torch.Tensor | None = None,
        weights: torch.Tensor | None = None,
        split_keeping: object = None,
    ) -> None:
        """Low latency routes here, by `ids`. A split call keeps `split_keeping` alive until it is complete."""
        launcher, split = self.launcher, split_keeping is not None
        copies: list[torch.Tensor] = []
        sent = launcher.wrap_tokens(tokens, copies)
        if scales is not None:
            sent = self._with_scales(sent, scales, copies)
        if ids is None:
            launcher.enqueue(self.java.sendDispatch if split else self.java.dispatch, sent, received)
        else:
            routes = launcher.wrap(ids, "ids", copies)
            weighting = None if weights is None else launcher.wrap(weights, "weights", copies)
            launcher.enqueue(self._route_and_dispatch, routes, weighting, sent, received, split)
        if split:
            self._pending = split_keeping, tokens, scales, copies
        if launcher.on_host:
            self._check_healthy("dispatch")

    def _with_scales(self, payload: JavaObject, scales: torch.Tensor, copies: list[torch.Tensor]) -> JavaObject:
        with translated():
            if scales.is_contiguous() or not formats.is_column_major(scales):
                layout, wrapped = "row_major", self.launcher.wrap(scales, "scales", copies)
            else:
                layout, wrapped = "column_major", formats.wrap_scales(self.launcher, scales, "column_major")
            return java.Quantized(payload, wrapped, formats.java_layout(layout))

    def combine(
        self,
        results: torch.Tensor,
        output: torch.Tensor,
        weights: torch.Tensor | None = None,
        addends: Sequence[torch.Tensor] = (),
        split: bool = False,
    ) -> None:
        launcher, call = self.launcher, self.java.sendCombine if split else self._combine
        copies: list[torch.Tensor] = []
        rows, sums = launcher.wrap(results, "the experts' output", copies), launcher.wrap(output, "out")
        weighting = None if weights is None else launcher.wrap(weights, "weights", copies)
        if addends:
            launcher.enqueue(call, self._with_addends(rows, weighting, addends, copies), sums)
        elif weighting is None:
            launcher.enqueue(call, rows, sums)
        else:
            launcher.enqueue(call, rows, weighting, sums)
        if split:
            self._pending = results, output, tuple(addends), copies
        elif launcher.on_host:
            self.group.check_errors()

    def _with_addends(
        self, rows: JavaObject, weights: JavaObject | None, addends: Sequence[torch.Tensor], copies: list[torch.Tensor]
    ) -> JavaObject:
        with translated():
            whole = java.CombineInput.of(rows)
            if weights is not None:
                whole = whole.withWeights(weights)
            for addend in addends:
                whole = whole.plus(self.launcher.wrap(addend, "an addend", copies))
            return whole

    def combine_backward(
        self, rows: torch.Tensor, row_weights: torch.Tensor, batch: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """High throughput: each token's sum of its rows, and the weight of each of its entries' rows."""
        rows, row_weights = rows.contiguous(), row_weights.contiguous()
        tokens = rows.new_empty((batch, self.settings.hidden))
        weights = rows.new_empty((batch, self.settings.top_k), dtype=torch.float32)
        wrap = self.launcher.wrap
        with translated():
            of_rows = java.Gradients(wrap(rows, "the rows"), wrap(row_weights, "the rows' weights"))
            of_tokens = java.Gradients(wrap(tokens, "tokens"), wrap(weights, "weights"))
        self.launcher.enqueue(self.java.combineBackward, of_rows, of_tokens)
        if self.launcher.on_host:
            self.group.check_errors()
        return tokens, weights

    def complete(self) -> None:
        self.launcher.enqueue(self.java.complete)
        self._pending = None
        if self.launcher.on_host:
            self._check_healthy("complete")

    def _check_healthy(self, call: str) -> None:
        with translated():
            self.java.checkHealthy(call)

    def close(self) -> None:
        self.launcher.close(self.java)
        self._pending = None
