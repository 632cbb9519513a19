"""The ranks of an expert-parallel layer."""

from collections.abc import Iterable, Sequence
from typing import Literal

import torch

from shunt._communicator import Communicator
from shunt._formats import Recipe, ScaleLayout
from shunt._handle import EpHandle
from shunt._jvm import integer_set, is_forked, java, translated
from shunt._placement import Placement, frozen
from shunt._settings import Algorithm, CombineFormat, Forwarding, GroupSettings, HandleSettings, Layout


class EpGroup:
    """A communicator's ranks, with the staging that dispatch and combine use. Creating it is collective.

    Args:
        algorithm: `low_latency` for decoding, or `high_throughput` for prefill and training.
        experts: over all ranks.
        max_tokens: the most that one rank sends in a step.
        lanes: how many operations may be in flight at once.
        placement: the rank of each expert, or for each rank the experts in its slots. By default they are contiguous.
        spare_slots: how many empty slots to add, over all ranks, for replicas.
        counters: whether handles count their rows, as balancing needs.
        senders: the ranks that have tokens, if not all do.
        global_ids: whether received ids number all experts, instead of this rank's.
        masking: whether to go on without a peer that misses its deadline.
        max_sms: the most SMs that an operation uses.
        timeout: how many seconds an operation waits for a peer, instead of the communicator's.

    Attributes:
        local_experts: those that this rank hosts at first, in the order of its rows; -1 is an empty slot.
    """

    def __init__(
        self,
        communicator: Communicator,
        algorithm: Algorithm,
        *,
        experts: int,
        top_k: int,
        hidden: int,
        max_tokens: int,
        dtype: torch.dtype = torch.bfloat16,
        lanes: int = 2,
        placement: Sequence[int] | Placement | None = None,
        spare_slots: int = 0,
        counters: bool = False,
        senders: Iterable[int] | None = None,
        global_ids: bool = False,
        masking: bool = False,
        max_sms: int | None = None,
        timeout: float | None = None,
    ) -> None:
        self._communicator = communicator
        self._settings = GroupSettings(
            algorithm=algorithm,
            experts=experts,
            top_k=top_k,
            hidden=hidden,
            max_tokens=max_tokens,
            dtype=dtype,
            lanes=lanes,
            placement=None if placement is None else frozen(placement),
            spare_slots=spare_slots,
            counters=counters,
            senders=None if senders is None else tuple(map(int, senders)),
            global_ids=global_ids,
            masking=masking,
            max_sms=max_sms,
            timeout=timeout,
        )
        with translated():
            config = self._settings.to_java(communicator.size)
        self._java = communicator._collective(java.EpGroup.create, communicator._java, config)
        self._launcher = communicator._new_launcher()
        self._handles: list[EpHandle] = []
        self._twin: EpGroup | None = None
        self.local_experts = [int(expert) for expert in self._java.placement().expertsOn(communicator.rank)]
        communicator._dependents.append(self)

    def new_handle(
        self,
        layout: Layout = "expert_major",
        *,
        weights_in_combine: bool | None = None,
        lane: int = 0,
        max_tokens: int | None = None,
        top_k: int | None = None,
        hidden: int | None = None,
        dtype: torch.dtype | None = None,
        alignment: int = 1,
        capacity: int | Literal["exact"] | None = None,
        drop_overflow: bool = False,
        recipe: Recipe | None = None,
        forwarding: Forwarding | None = None,
        scale_layout: ScaleLayout = "row_major",
        combine_format: CombineFormat = "plain",
        workspace: bool = False,
    ) -> EpHandle:
        """Collective. It compiles the handle's kernels. Sizes that are left out are the group's.

        Args:
            layout: `expert_major`; or for a row a token, `rank_major` with low latency and `flat` with high throughput.
            weights_in_combine: whether combine applies the weights. By default it does if the layout is expert-major.
            alignment: with high throughput, each expert's rows are padded to a multiple of this.
            capacity: with high throughput, the rows that dispatch returns. By default they suffice for any routing.
                With `exact`, dispatch waits for the device to count them, and so cannot be captured.
            drop_overflow: whether rows past the capacity are dropped with no error.
            recipe: how dispatch quantizes the tokens.
            forwarding: for tokens that are quantized already: the payload's type, the scales', and a token's scales.
            scale_layout: that of the received scales.
            combine_format: how combine compresses partial sums.
            workspace: accepts the stricter contract of docs/ep-api.md. Dispatch then needs `out`.
        """
        group = self._settings
        if isinstance(capacity, str) and (capacity != "exact" or group.algorithm != "high_throughput"):
            raise ValueError(f"capacity is rows or 'exact', and is for high throughput, but got {capacity!r}")
        settings = HandleSettings(
            layout=layout,
            max_tokens=group.max_tokens if max_tokens is None else max_tokens,
            top_k=group.top_k if top_k is None else top_k,
            hidden=group.hidden if hidden is None else hidden,
            dtype=dtype or group.dtype,
            weights_in_combine=layout == "expert_major" if weights_in_combine is None else weights_in_combine,
            lane=lane,
            alignment=alignment,
            capacity=None if isinstance(capacity, str) else capacity,
            drop_overflow=drop_overflow,
            recipe=recipe,
            forwarding=forwarding,
            scale_layout=scale_layout,
            combine_format=combine_format,
            workspace=workspace,
        )
        return EpHandle(self, settings, exact=capacity == "exact")

    def check_errors(self) -> None:
        """Raises what kernels have reported so far. To cover a step or a replay, synchronize its stream first."""
        with translated():
            self._java.checkErrors()
        if self._twin is not None:
            self._twin.check_errors()

    def active_ranks(self) -> list[int]:
        """The ranks that this one still counts: all, unless there is masking."""
        with translated():
            return [int(rank) for rank in self._java.activeRanks()]

    def set_active_ranks(self, ranks: Iterable[int]) -> None:
        """With masking: masks the others, from the next wait on."""
        with translated():
            self._java.setActiveRanks(integer_set(ranks))

    def skipped_operations(self) -> int:
        """With masking and high throughput: how many gave no rows or zeros, since a rank was lost within their step."""
        with translated():
            return int(self._java.skippedOperations())

    def readmit(self) -> None:
        """With masking: makes every rank active again. Collective, so all must be alive."""
        self._communicator._collective(self._java.readmit)

    def sleep(self) -> None:
        """Collective: gives back the device memory of its staging, and of its handles' `allocate_*`, until `wake`.

        Contents are lost and addresses kept, so handles, tensors and graphs stay valid. Meanwhile calls raise, and a
        replayed graph moves nothing.
        """
        self._communicator._collective(self._java.sleep)
        if self._twin is not None:
            self._twin.sleep()

    def wake(self) -> None:
        """Collective: takes that memory again. If any rank has too little, all raise, and may try again."""
        self._communicator._collective(self._java.wake)
        if self._twin is not None:
            self._twin.wake()

    def close(self) -> None:
        """Closes its handles, and frees its staging. Graphs that use it must not be replayed afterwards."""
        if is_forked() or self not in self._communicator._dependents:
            return
        self._communicator._dependents.remove(self)
        self._launcher.close(self._java)
        for handle in list(self._handles):
            handle.close()
        if self._twin is not None:
            self._twin.close()

    def __enter__(self) -> "EpGroup":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _for_backward(self) -> "EpGroup":
        """Only high throughput has a backward pass. Collective the first time.

        It never masks: without a rank that the forward pass had, gradients would reach the wrong rows.
        """
        if self._settings.algorithm == "high_throughput" and not self._settings.masking:
            return self
        if self._twin is None:
            settings = self._settings._replace(algorithm="high_throughput", masking=False, counters=False)
            self._twin = EpGroup(self._communicator, **settings._asdict())
        return self._twin
