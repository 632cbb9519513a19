"""DeepEP's first interface: normal and low-latency modes."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from deep_ep import _arguments as arguments
from deep_ep._arguments import Bias, Event, Tokens, refuse
from deep_ep._high_throughput import Routing
from deep_ep._layout import ids_for, layout_of
from deep_ep._low_latency import Finish, LowLatencyHandle, settings_for
from deep_ep._ranks import Ranks, RanksByDevice
from deep_ep.utils import EventHandle, EventOverlap
from shunt import EpGroup
from shunt._formats import round_up

_TIMEOUT_SECONDS = 100  # DeepEP's own
_STAGED_ROWS = 2048  # for each rank: two halves of four chunks


@dataclass
class Config:
    """Tuning hints, of which Shunt uses the SMs. Its size hints are estimates, since Shunt sizes its own memory."""

    num_sms: int = 20
    num_max_nvl_chunked_send_tokens: int = 6
    num_max_nvl_chunked_recv_tokens: int = 256
    num_max_rdma_chunked_send_tokens: int = 6
    num_max_rdma_chunked_recv_tokens: int = 256

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return _STAGED_ROWS * min(num_ranks, 8) * hidden_bytes

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return _STAGED_ROWS * ((num_ranks - 1) // 8) * hidden_bytes


class Buffer:
    """Either mode works on any buffer. Its sizes, queue pairs and choice of links are hints, and change nothing."""

    num_sms: int = 20

    def __init__(
        self,
        group: dist.ProcessGroup,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 24,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        explicitly_destroy: bool = False,
        enable_shrink: bool = False,
        comm: object = None,
        use_fabric: bool = False,
    ) -> None:
        refuse("Buffer", comm=comm if group is None else None)
        self._ranks = RanksByDevice(group, enable_shrink, _TIMEOUT_SECONDS, _TIMEOUT_SECONDS)
        self.group = group
        self.rank = self._ranks.usual.communicator.rank
        self.group_size = self._ranks.usual.communicator.size
        self.num_nvl_bytes = num_nvl_bytes
        self.num_rdma_bytes = num_rdma_bytes
        self.low_latency_mode = low_latency_mode
        self.explicitly_destroy = explicitly_destroy
        self.enable_shrink = enable_shrink
        self._masked: set[int] = set()  # by the caller
        if not explicitly_destroy:
            weakref.finalize(self, self._ranks.destroy).atexit = False  # type: ignore[misc]

    def destroy(self) -> None:
        self._ranks.destroy()

    @staticmethod
    def is_sm90_compiled() -> bool:
        """Callers ask this to learn whether there is FP8, which there is on every device."""
        return True

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        """For normal mode, on buffers that have not yet dispatched."""
        Buffer.num_sms = new_num_sms

    @staticmethod
    def capture() -> EventOverlap:
        return EventOverlap(EventHandle())

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        return Config(Buffer.num_sms)

    @staticmethod
    def get_combine_config(num_ranks: int) -> Config:
        return Config(Buffer.num_sms)

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        return 2 * num_ranks * num_max_dispatch_tokens_per_rank * hidden * torch.bfloat16.itemsize

    def get_comm_stream(self) -> torch.cuda.Stream:
        return self._ranks.usual.streams.own

    def get_local_buffer_tensor(
        self, dtype: torch.dtype, size: torch.Size | None = None, offset: int = 0, use_rdma_buffer: bool = False
    ) -> Tensor:
        """An empty tensor: Shunt's staging is not the caller's to touch, and never needs clearing."""
        refuse("get_local_buffer_tensor", size=size, offset=offset)
        return torch.empty(0, dtype=dtype, device=self._ranks.usual.communicator.device)

    def get_dispatch_layout(
        self,
        topk_idx: Tensor,
        num_experts: int,
        previous_event: Event = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, Tensor, Tensor, EventOverlap]:
        """This rank's tokens for each rank, node and expert, and which ranks each goes to."""
        arguments.check_matrix("topk_idx", topk_idx)
        ranks = self._ranks.on(topk_idx.device)
        layout, event = ranks.streams.run(
            lambda: layout_of(ranks, topk_idx, num_experts), topk_idx, async_finish, previous_event
        )
        return *layout, event

    def dispatch(
        self,
        x: Tokens,
        handle: Routing | None = None,
        num_tokens_per_rank: Tensor | None = None,
        num_tokens_per_rdma_rank: Tensor | None = None,
        is_token_in_rank: Tensor | None = None,
        num_tokens_per_expert: Tensor | None = None,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: Event = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tokens, Tensor | None, Tensor | None, list[int] | None, Routing | None, EventOverlap]:
        """Returns the tokens, their local ids and weights, each local expert's count, a handle and an event."""
        tokens, _ = arguments.split_tokens(x)
        ranks = self._ranks.on(tokens.device)
        engine = ranks.high_throughput
        if handle is not None:
            _check_handle(handle, Routing)
            refuse("a dispatch with a handle", topk_idx=topk_idx, topk_weights=topk_weights)
            again, event = ranks.streams.run(
                lambda: engine.dispatch(handle, x, None, False).x, (x, handle.ids), async_finish, previous_event
            )
            return again, None, None, None, None, event

        if num_tokens_per_expert is None or (topk_idx is None and is_token_in_rank is None):
            raise ValueError("dispatch needs a handle, or else what get_dispatch_layout returns")
        if expert_alignment < 1 or num_worst_tokens < 0:
            raise ValueError(
                f"expert_alignment must be positive and num_worst_tokens not negative, but got {expert_alignment}"
                f" and {num_worst_tokens}"
            )
        if topk_idx is None:
            refuse("a dispatch with no topk_idx", topk_weights=topk_weights)
        experts = num_tokens_per_expert.numel()

        def work() -> tuple[Tokens, Tensor | None, Tensor | None, list[int], Routing, Tensor]:
            ids = topk_idx.clone() if topk_idx is not None else ids_for(ranks, is_token_in_rank, experts)
            arguments.check_routing(tokens, ids, topk_weights)
            engine.pool.check_errors()
            most_tokens = _agree(ranks, tokens, ids, experts)
            group = engine.pool.group(experts, config.num_sms if config else Buffer.num_sms)
            routing = Routing(ids, experts, most_tokens, most_tokens, rows=num_worst_tokens or None)
            delivery = engine.dispatch(routing, x, topk_weights, with_ids=topk_idx is not None)
            counts: list[int] = []
            if not num_worst_tokens and topk_idx is not None:
                counts = delivery.counts.experts.tolist()
            elif not num_worst_tokens:
                sent = ranks.communicator._all_gather("dispatch", num_tokens_per_expert.tolist())
                counts = [sum(theirs[expert] for theirs in sent) for expert in group.local_experts]
            aligned = [round_up(count, expert_alignment) for count in counts]
            return delivery.x, delivery.ids, delivery.weights, aligned, routing, ids

        inputs = x, topk_idx, topk_weights, is_token_in_rank
        result, event = ranks.streams.run(work, inputs, async_finish, previous_event)
        return *result[:5], event

    def combine(
        self,
        x: Tensor,
        handle: Routing,
        topk_weights: Tensor | None = None,
        bias: Bias = None,
        config: Config | None = None,
        previous_event: Event = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """Returns each token's unweighted sum of its rows, the like sum of any `topk_weights`, and an event."""
        ranks = self._ranks.on(x.device)
        engine, addends = ranks.high_throughput, arguments.addends_of(bias)
        _check_handle(handle, Routing)
        engine.check_combine(handle, x, topk_weights, addends)

        def work() -> tuple[Tensor, Tensor | None]:
            combined = engine.combine(handle, x, addends)
            return combined, None if topk_weights is None else engine.combine(handle, topk_weights)

        sums, event = ranks.streams.run(work, (x, topk_weights, addends, handle.ids), async_finish, previous_event)
        return *sums, event

    def clean_low_latency_buffer(self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int) -> None:
        """The modes share no memory, so there is nothing to clean."""

    def low_latency_dispatch(
        self,
        x: Tensor,
        topk_idx: Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        dispatch_wait_recv_cost_stats: Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        **others: object,
    ) -> tuple[Tokens, Tensor, LowLatencyHandle, EventOverlap, Callable[[], None] | None]:
        """Returns `[L, R·T, H]`, with column-major scales if in FP8; the counts; a handle; an event; and any hook."""
        refuse("low_latency_dispatch", dispatch_wait_recv_cost_stats=dispatch_wait_recv_cost_stats, **others)
        arguments.check_matrix("x", x)
        arguments.check_routing(x, topk_idx, None)
        settings = settings_for(
            num_max_dispatch_tokens_per_rank, topk_idx.shape[1], x.shape[1], x.dtype, use_fp8, round_scale, use_ue8m0
        )
        ranks, totals = self._ranks.on(x.device), cumulative_local_expert_recv_stats
        if self._masked:
            self._apply_mask(ranks.low_latency.pool.group(num_experts))
        (received, counts, handle, finish), event = ranks.streams.run(
            lambda: ranks.low_latency.dispatch(x, topk_idx, num_experts, settings, totals, return_recv_hook),
            (x, topk_idx, totals),
            async_finish,
        )
        return received, counts, handle, event, _hook(ranks, finish)

    def low_latency_combine(
        self,
        x: Tensor,
        topk_idx: Tensor,
        topk_weights: Tensor,
        handle: LowLatencyHandle,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: Tensor | None = None,
        combine_wait_recv_cost_stats: Tensor | None = None,
        **others: object,
    ) -> tuple[Tensor, EventOverlap, Callable[[], None] | None]:
        """Returns each token's weighted sum, an event, and any hook."""
        refuse(
            "low_latency_combine",
            use_logfmt=use_logfmt,
            combine_wait_recv_cost_stats=combine_wait_recv_cost_stats,
            **others,
        )
        _check_handle(handle, LowLatencyHandle)
        rows = handle.zero_copy_buffer if zero_copy else x
        if rows is None:
            raise ValueError("zero_copy combines what get_next_low_latency_combine_buffer returned; call that first")
        ranks = self._ranks.on(rows.device)
        (combined, finish), event = ranks.streams.run(
            lambda: ranks.low_latency.combine(rows, topk_idx, topk_weights, handle, out, return_recv_hook),
            (rows, topk_idx, topk_weights, out),
            async_finish,
        )
        return combined, event, _hook(ranks, finish)

    def get_next_low_latency_combine_buffer(self, handle: LowLatencyHandle) -> Tensor:
        """What a combine of this handle reads with `zero_copy`."""
        _check_handle(handle, LowLatencyHandle)
        if handle.zero_copy_buffer is None:
            steps = handle.slot.steps
            device = steps.launcher.device
            handle.zero_copy_buffer = torch.empty(handle.expert_shape, dtype=steps.settings.dtype, device=device)
        return handle.zero_copy_buffer

    def low_latency_update_mask_buffer(self, rank_to_mask: int, mask: bool = False) -> None:
        masked = self._masked_ranks()
        if not 0 <= rank_to_mask < self.group_size:
            raise ValueError(f"rank_to_mask must be from 0 to {self.group_size - 1}, but is {rank_to_mask}")
        if mask:
            self._masked.add(rank_to_mask)
            for group in self._low_latency_groups():
                self._apply_mask(group)
        elif rank_to_mask in masked:
            raise NotImplementedError(
                f"Shunt's deep_ep cannot honour mask=False for rank {rank_to_mask}, since a rank comes back only by"
                " agreement; call low_latency_clean_mask_buffer on every rank"
            )

    def low_latency_query_mask_buffer(self, mask_status: Tensor) -> None:
        """Writes 1 for each masked rank. It waits for the GPU, so as to cover the steps before it."""
        arguments.check_tensor("mask_status", mask_status, (self.group_size,), mask_status, torch.int32)
        for ranks in self._ranks.all():
            if ranks.communicator.device.type == "cuda":
                ranks.communicator._launcher.wait_on_stream(lambda stream: stream.synchronize())
        masked = self._masked_ranks()
        mask_status.copy_(torch.tensor([rank in masked for rank in range(self.group_size)], device="cpu"))

    def low_latency_clean_mask_buffer(self) -> None:
        """Collective, so every rank must be alive."""
        self._masked_ranks()
        for group in self._low_latency_groups():
            group.readmit()
        self._masked.clear()

    def _low_latency_groups(self) -> list[EpGroup]:
        return [group for ranks in self._ranks.all() for group in ranks.low_latency.pool.groups.values()]

    def _apply_mask(self, group: EpGroup) -> None:
        group.set_active_ranks(set(range(self.group_size)) - self._masked)

    def _masked_ranks(self) -> set[int]:
        if not self.enable_shrink:
            raise RuntimeError("this buffer has no mask; create it with enable_shrink=True")
        everyone = set(range(self.group_size))
        return self._masked.union(*(everyone - set(group.active_ranks()) for group in self._low_latency_groups()))


def _check_handle(handle: object, kind: type) -> None:
    if not isinstance(handle, kind):
        raise ValueError(f"handle must be what a dispatch of the same mode returned, but got {type(handle).__name__}")


def _hook(ranks: Ranks, finish: Finish | None) -> Callable[[], None] | None:
    return None if finish is None else lambda: ranks.streams.run(finish)[0]


def _agree(ranks: Ranks, tokens: Tensor, ids: Tensor, experts: int) -> int:
    """Returns the largest batch of any rank. It runs on the host, usually while the GPU is busy with earlier work."""
    names = "the bytes of a token", "the columns of topk_idx", "the number of experts"
    own = tokens.size(1) * tokens.itemsize, ids.size(1), experts
    everyones = ranks.communicator._all_gather("dispatch", (*own, tokens.size(0)))
    for rank, theirs in enumerate(everyones):
        for name, first, other in zip(names, everyones[0], theirs, strict=False):
            if first != other:
                raise ValueError(
                    f"ranks disagree on {name} in dispatch: rank 0 has {first}, but rank {rank} has {other}"
                )
    return max(theirs[-1] for theirs in everyones)
