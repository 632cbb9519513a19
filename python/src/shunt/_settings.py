"""What groups and handles are created with, and Java's configurations for that."""

from typing import Literal, NamedTuple, TypeAlias, cast, get_args

import torch

from shunt._formats import Recipe, ScaleLayout, check_choice, java_recipe
from shunt._jvm import JavaObject, duration, integer_set, java
from shunt._placement import Placement, java_placement
from shunt._tensors import java_dtype

Algorithm: TypeAlias = Literal["low_latency", "high_throughput"]
Layout: TypeAlias = Literal["expert_major", "rank_major", "flat"]
CombineFormat: TypeAlias = Literal["plain", "fp8", "nvfp4"]
Forwarding: TypeAlias = tuple[torch.dtype, torch.dtype, int]


class GroupSettings(NamedTuple):
    algorithm: Algorithm
    experts: int
    top_k: int
    hidden: int
    max_tokens: int
    dtype: torch.dtype
    lanes: int
    placement: tuple[int, ...] | tuple[tuple[int, ...], ...] | None
    spare_slots: int
    counters: bool
    senders: tuple[int, ...] | None
    global_ids: bool
    masking: bool
    max_sms: int | None
    timeout: float | None

    def to_java(self, ranks: int) -> JavaObject:
        low_latency = check_choice("algorithm", self.algorithm, get_args(Algorithm)) == "low_latency"
        builder = java.EpConfig.lowLatency() if low_latency else java.EpConfig.highThroughput()
        builder.experts(self.experts).topK(self.top_k).hidden(self.hidden).maxTokens(self.max_tokens)
        builder.dtype(java_dtype(self.dtype)).lanes(self.lanes).masking(self.masking)
        builder.counters(self.counters)
        if self.placement is not None or self.spare_slots != 0:
            builder.placement(self._first_placement(ranks).withSpareSlots(self.spare_slots))
        if self.senders is not None:
            builder.senders(integer_set(self.senders))
        if self.global_ids:
            builder.expertIds(java.ExpertIds.GLOBAL)
        if self.max_sms is not None:
            builder.maxSms(self.max_sms)
        if self.timeout is not None:
            builder.timeout(duration(self.timeout))
        return builder.build()

    def _first_placement(self, ranks: int) -> JavaObject:
        if self.placement is None:
            return java.Placement.contiguous(ranks, self.experts)
        if all(isinstance(entry, int) for entry in self.placement):
            return java.Placement.ofTable(ranks, self.placement)
        return java_placement(self.experts, cast("Placement", self.placement))


class HandleSettings(NamedTuple):
    layout: Layout
    max_tokens: int
    top_k: int
    hidden: int
    dtype: torch.dtype
    weights_in_combine: bool = False
    lane: int = 0
    alignment: int = 1
    capacity: int | None = None
    drop_overflow: bool = False
    recipe: Recipe | None = None
    forwarding: Forwarding | None = None
    scale_layout: ScaleLayout = "row_major"
    combine_format: CombineFormat = "plain"
    workspace: bool = False

    def to_java(self) -> JavaObject:
        layout = check_choice("layout", self.layout, get_args(Layout))
        combine_format = check_choice("combine_format", self.combine_format, get_args(CombineFormat))
        check_choice("scale_layout", self.scale_layout, get_args(ScaleLayout))
        config = (
            java.HandleConfig.of(java.Layout.valueOf(layout.upper()))
            .withMaxTokens(self.max_tokens)
            .withTopK(self.top_k)
            .withHidden(self.hidden)
            .withDtype(java_dtype(self.dtype))
            .withWeightsInCombine(self.weights_in_combine)
            .withLane(self.lane)
            .withAlignment(self.alignment)
            .withQuantizedCombine(java.CombineFormat.valueOf(combine_format.upper()))
        )
        if self.capacity is not None:
            config = config.withCapacity(
                self.capacity, java.Overflow.DROP if self.drop_overflow else java.Overflow.FAIL
            )
        if self.recipe is not None and self.forwarding is not None:
            raise ValueError("a handle quantizes by a recipe or forwards scales, but got both; leave one out")
        if self.recipe is not None:
            config = config.withQuantizedDispatch(java_recipe(self.recipe))
        if self.forwarding is not None:
            payload, scale, count = self.forwarding
            config = config.withForwardedDispatch(java.Forwarding(java_dtype(payload), java_dtype(scale), count))
        return config.withWorkspace() if self.workspace else config
