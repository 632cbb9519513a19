"""DeepEP's second interface."""

import weakref

import torch
import torch.distributed as dist
from torch import Tensor

from deep_ep import _arguments as arguments
from deep_ep._arguments import Bias, Event, Tokens, refuse
from deep_ep._high_throughput import Routing, most_rows
from deep_ep._ranks import RanksByDevice
from deep_ep.utils import EventHandle, EventOverlap
from shunt._formats import round_up
from shunt._steps import Counts

_SIZE_ALIGNMENT = 2 << 20
_SMS_BESIDE_COMPUTE = 24


class EPHandle:
    """A dispatch's routing. The list of counts is empty unless the dispatch waited for them."""

    def __init__(self, routing: Routing, counts: Counts, num_sms: int) -> None:
        self._routing = routing
        self.do_expand = routing.expanded
        self.num_experts = routing.experts
        self.expert_alignment = alignment = routing.alignment
        self.num_max_tokens_per_rank = routing.max_tokens
        self.num_sms = num_sms
        self.topk_idx = routing.ids

        self._counts = torch.cat(counts)  # one launch for the three
        experts, ends, self.psum_num_recv_tokens_per_scaleup_rank = self._counts.split([len(part) for part in counts])
        if alignment > 1 and not routing.expanded:
            torch.cumsum((experts + (alignment - 1)) // alignment * alignment, 0, dtype=torch.int32, out=ends)
        self.num_unaligned_recv_tokens_per_expert = experts
        self.psum_num_recv_tokens_per_expert = ends

        on_host = self._counts.tolist() if routing.is_counted else None
        self.num_recv_tokens_per_expert_list = [round_up(n, alignment) for n in (on_host or [])[: len(experts)]]
        self.num_recv_tokens = on_host[-1] if on_host else len(counts.rank_ends) * routing.max_tokens
        self.num_expanded_tokens = routing.rows


class ElasticBuffer:
    """Its sizes, queue pairs, service level and modes of reduction are hints. Results are always deterministic."""

    def __init__(
        self,
        group: dist.ProcessGroup,
        num_bytes: int | None = None,
        num_cpu_bytes: int = 0,
        num_max_tokens_per_rank: int = 0,
        hidden: int = 0,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        deterministic: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
        prefer_overlap_with_compute: bool = True,
        sl_idx: int = 3,
        num_allocated_qps: int = 0,
        num_cpu_timeout_secs: int = 300,
        num_gpu_timeout_secs: int = 100,
        explicitly_destroy: bool = False,
    ) -> None:
        refuse("ElasticBuffer", num_cpu_bytes=num_cpu_bytes)
        self._ranks = RanksByDevice(group, False, num_cpu_timeout_secs, num_gpu_timeout_secs)
        ranks = self._ranks.usual
        self.group = group
        self.rank_idx, self.num_ranks = ranks.communicator.rank, ranks.communicator.size
        self.num_bytes = _size_hint(self.num_ranks, num_max_tokens_per_rank, hidden) if num_bytes is None else num_bytes
        self.num_max_tokens_per_rank = num_max_tokens_per_rank
        self._room = max(ranks.communicator._all_gather("ElasticBuffer", [num_max_tokens_per_rank]))[0]
        self.deterministic = deterministic
        self.allow_hybrid_mode = allow_hybrid_mode
        self.allow_multiple_reduction = allow_multiple_reduction
        self.prefer_overlap_with_compute = prefer_overlap_with_compute
        self.num_allocated_qps = num_allocated_qps
        self.explicitly_destroy = explicitly_destroy
        if not explicitly_destroy:
            weakref.finalize(self, self._ranks.destroy).atexit = False  # type: ignore[misc]

    def destroy(self) -> None:
        self._ranks.destroy()

    @staticmethod
    def get_buffer_size_hint(
        group: dist.ProcessGroup,
        num_max_tokens_per_rank: int,
        hidden: int,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
    ) -> int:
        """An estimate, since Shunt sizes its own memory."""
        return _size_hint(group.size(), num_max_tokens_per_rank, hidden)

    @staticmethod
    def capture() -> EventHandle:
        return EventHandle()

    def get_comm_stream(self) -> torch.cuda.Stream:
        return self._ranks.usual.streams.own

    def get_physical_domain_size(self) -> tuple[int, int]:
        """The number of nodes, and of ranks on this one."""
        ranks = self._ranks.usual
        return ranks.nodes, ranks.node_of_rank.count(ranks.node_of_rank[self.rank_idx])

    def get_logical_domain_size(self) -> tuple[int, int]:
        """Counts by source cover every rank, wherever it is."""
        return 1, self.num_ranks

    def get_theoretical_num_sms(
        self,
        num_experts: int,
        num_topk: int,
        num_scaleout_topk: int = 0,
        rdma_gbs: float = 0,
        nvlink_gbs: float = 0,
        sm_read_gbs: float = 200,
        sm_write_gbs: float = 50,
    ) -> int:
        """All of the GPU's, unless compute is to overlap: then about as many as move rows at NVLink's rate."""
        device = self._ranks.usual.communicator.device
        if self.prefer_overlap_with_compute or device.type == "cpu":
            return _SMS_BESIDE_COMPUTE
        return int(torch.cuda.get_device_properties(device).multi_processor_count)

    def get_theoretical_num_qps(self, num_sms: int) -> int:
        """Shunt's kernels own no queue pairs, so any number does."""
        return 1

    def barrier(self, use_comm_stream: bool = True, with_cpu_sync: bool = False, sequential: bool = True) -> None:
        """It always waits on the CPU, for this rank's work on the current stream and then for the others'."""
        for ranks in self._ranks.all():
            ranks.streams.run(lambda: None)  # the stream joins any asynchronous call
            ranks.communicator._launcher.wait_on_stream(lambda stream: stream.synchronize())
        self._ranks.usual.communicator.barrier()

    def dispatch(
        self,
        x: Tokens,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        num_experts: int | None = None,
        num_max_tokens_per_rank: int | None = None,
        expert_alignment: int | None = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: Event = None,
        previous_event_before_epilogue: Event = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        handle: EPHandle | None = None,
        do_handle_copy: bool = True,
        do_cpu_sync: bool | None = None,
        do_expand: bool = False,
        do_zero_padding: bool = False,
        use_tma_aligned_col_major_sf: bool = False,
    ) -> tuple[Tokens, Tensor | None, Tensor | None, EPHandle, EventOverlap]:
        """Returns the tokens, their local ids unless expanded, their weights, a handle and an event."""
        tokens, _ = arguments.split_tokens(x)
        ranks, totals = self._ranks.on(tokens.device), cumulative_local_expert_recv_stats
        engine = ranks.high_throughput
        if handle is None:
            routing = self._routing(tokens, topk_idx, num_experts, num_max_tokens_per_rank, expert_alignment, do_expand)
        else:
            refuse("a dispatch with a handle", topk_idx=topk_idx, do_cpu_sync=do_cpu_sync)
            routing = _routing_of(handle)
            _check_unchanged(
                handle,
                num_experts=num_experts,
                num_max_tokens_per_rank=num_max_tokens_per_rank,
                expert_alignment=expert_alignment,
                do_expand=do_expand or None,
            )
        arguments.check_routing(tokens, routing.ids, topk_weights)
        num_sms = num_sms or self.get_theoretical_num_sms(routing.experts, routing.ids.size(1))
        local_experts = len(engine.pool.group(routing.experts, num_sms).local_experts)
        if totals is not None:
            name = "cumulative_local_expert_recv_stats"
            arguments.check_tensor(name, totals, (local_experts,), tokens, torch.int32, torch.int64)
        if handle is None and do_cpu_sync is not None and not do_cpu_sync:
            routing.rows = most_rows(routing, self.num_ranks, local_experts)

        def work() -> tuple[Tokens, Tensor | None, Tensor | None, EPHandle, tuple[Tensor, ...]]:
            if handle is None and do_handle_copy:
                routing.ids = routing.ids.clone()
            delivery = engine.dispatch(routing, x, topk_weights, True, use_tma_aligned_col_major_sf)
            if totals is not None:
                totals.add_(delivery.counts.experts)
            made = handle or EPHandle(routing, delivery.counts, num_sms)
            return delivery.x, delivery.ids, delivery.weights, made, (made._counts, routing.ids)

        result, event = ranks.streams.run(
            work,
            (x, routing.ids, topk_weights, totals),
            async_with_compute_stream,
            previous_event,
            also_after=previous_event_before_epilogue,
        )
        return *result[:4], event

    def combine(
        self,
        x: Tensor,
        handle: EPHandle,
        topk_weights: Tensor | None = None,
        bias: Bias = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: Event = None,
        previous_event_before_epilogue: Event = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """Returns each token's unweighted sum of its rows, any `topk_weights` as `[B, K]`, and an event."""
        ranks, routing = self._ranks.on(x.device), _routing_of(handle)
        engine, addends = ranks.high_throughput, arguments.addends_of(bias)
        engine.check_combine(routing, x, topk_weights, addends)

        def work() -> tuple[Tensor, Tensor | None]:
            if topk_weights is None:
                return engine.combine(routing, x, addends), None
            if not addends:
                return engine.combine_with_weights(routing, x, topk_weights)
            combined = engine.combine(routing, x, addends)
            return combined, engine.combine_with_weights(routing, x.new_zeros((x.size(0), 1)), topk_weights)[1]

        sums, event = ranks.streams.run(
            work,
            (x, topk_weights, addends, routing.ids),
            async_with_compute_stream,
            previous_event,
            also_after=previous_event_before_epilogue,
        )
        return *sums, event

    def _routing(
        self,
        tokens: Tensor,
        topk_idx: Tensor | None,
        experts: int | None,
        max_tokens: int | None,
        alignment: int | None,
        expanded: bool,
    ) -> Routing:
        if topk_idx is None or experts is None:
            raise ValueError("dispatch needs a handle, or else topk_idx and num_experts")
        max_tokens = self.num_max_tokens_per_rank if max_tokens is None else max_tokens
        if tokens.size(0) > max_tokens:
            raise ValueError(
                f"dispatch got {tokens.size(0)} tokens, but num_max_tokens_per_rank is {max_tokens};"
                " raise it on all ranks"
            )
        if alignment is not None and alignment < 1:
            raise ValueError(f"expert_alignment must be positive, but is {alignment}")
        # A handle for the buffer's own limit serves every call, so none has to grow inside a graph.
        room = max(max_tokens, self._room)
        return Routing(topk_idx, experts, max_tokens, room, expanded, alignment or 1)


def _routing_of(handle: EPHandle) -> Routing:
    if not isinstance(handle, EPHandle):
        raise ValueError(f"handle must be what ElasticBuffer.dispatch returned, but got {type(handle).__name__}")
    return handle._routing


def _check_unchanged(handle: EPHandle, **settings: int | None) -> None:
    for name, value in settings.items():
        if value not in (None, getattr(handle, name)):
            raise ValueError(f"{name} is {value}, but the handle's is {getattr(handle, name)}; leave it out")


def _size_hint(ranks: int, max_tokens: int, hidden: int) -> int:
    return round_up(max(1, ranks * max_tokens * hidden * torch.bfloat16.itemsize), _SIZE_ALIGNMENT)
