"""`Buffer`'s low-latency mode."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch

from deep_ep._arguments import Tokens, check_tensor
from deep_ep._pool import Pool, Slot
from shunt import Recipe
from shunt._settings import HandleSettings
from shunt._steps import Steps

Finish = Callable[[], None]


@dataclass(eq=False)
class LowLatencyHandle:
    experts: int
    slot: Slot
    batch: int
    ids_on_host: torch.Tensor | None  # where comparing them is free
    zero_copy_buffer: torch.Tensor | None = None

    @property
    def expert_shape(self) -> tuple[int, ...]:
        return (*self.slot.steps.row_shape, self.slot.steps.settings.hidden)


@lru_cache(maxsize=256)
def settings_for(
    max_tokens: int, top_k: int, hidden: int, dtype: torch.dtype, use_fp8: bool, round_scale: bool, use_ue8m0: bool
) -> HandleSettings:
    plain = HandleSettings("expert_major", max_tokens, top_k, hidden, dtype, weights_in_combine=True)
    if not use_fp8:
        return plain
    if not use_ue8m0:
        return plain._replace(recipe=Recipe.fp8(scales="round" if round_scale else "fp32"), scale_layout="column_major")
    if not round_scale:
        raise ValueError("use_ue8m0 stores powers of two, so it needs round_scale=True")
    return plain._replace(recipe=Recipe.fp8(scales="e8m0"), scale_layout="packed_column_major")


class LowLatency:
    """A split call returns what finishes it. One is in flight at a time: the next call finishes it first."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._pending: Finish | None = None

    def dispatch(
        self,
        x: torch.Tensor,
        ids: torch.Tensor,
        experts: int,
        settings: HandleSettings,
        totals: torch.Tensor | None,
        split: bool,
    ) -> tuple[Tokens, torch.Tensor, LowLatencyHandle, Finish | None]:
        """It adds the counts to any `totals`."""
        self.finish()
        slot = self.pool.take(experts, settings)
        steps = slot.steps
        if totals is not None:
            check_tensor("cumulative_local_expert_recv_stats", totals, steps.row_shape[:1], x, torch.int32, torch.int64)
        outputs = steps.allocate(x, steps.row_shape, None, with_weights=False)
        steps.dispatch(x, None, steps.describe(outputs), ids, split_keeping=outputs if split else None)
        counts, scales = outputs.counts, steps.present_scales(outputs.scales, outputs.tokens)
        assert counts is not None
        slot.holder = handle = LowLatencyHandle(experts, slot, x.shape[0], ids.clone() if ids.is_cpu else None)

        def add_counts() -> None:
            if totals is not None:
                totals.add_(counts)

        finish = self._after(steps, split, add_counts)
        return outputs.tokens if scales is None else (outputs.tokens, scales), counts, handle, finish

    def combine(
        self,
        x: torch.Tensor,
        ids: torch.Tensor,
        weights: torch.Tensor,
        handle: LowLatencyHandle,
        out: torch.Tensor | None,
        split: bool,
    ) -> tuple[torch.Tensor, Finish | None]:
        self._check_combine(x, ids, weights, handle, out)
        self.finish()
        slot = handle.slot
        is_own = slot.steps.group is self.pool.groups.get(handle.experts)
        steps = slot.steps if is_own and slot.claim(handle, x) else self._dispatched_again(x, ids, handle)
        out = x.new_empty(handle.batch, x.shape[2]) if out is None else out
        # The caller may reuse x at once. A GPU sends its rows now, but the host would have to wait for its peers.
        steps.combine(x.clone() if split and x.is_cpu else x, out, weights, split=split)
        return out, self._after(steps, split, lambda: None)

    def finish(self) -> None:
        if self._pending is not None:
            self._pending()

    @staticmethod
    def _check_combine(
        x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor, handle: LowLatencyHandle, out: torch.Tensor | None
    ) -> None:
        steps = handle.slot.steps
        entries = handle.batch, steps.settings.top_k
        check_tensor("x", x, (*steps.row_shape, x.shape[-1]), x, torch.bfloat16, torch.float16, torch.float32)
        check_tensor("topk_idx", ids, entries, x, torch.int64, torch.int32)
        check_tensor("topk_weights", weights, entries, x, torch.float32)
        if out is not None:
            check_tensor("out", out, (handle.batch, x.shape[2]), x, x.dtype, torch.float32)
        if handle.ids_on_host is not None and not torch.equal(ids.long(), handle.ids_on_host.long()):
            raise ValueError("topk_idx must be that of the handle's dispatch; to leave an expert out, zero its weight")

    def _dispatched_again(self, x: torch.Tensor, ids: torch.Tensor, handle: LowLatencyHandle) -> Steps:
        """For a handle whose routing has been replaced, since here it travels only with rows."""
        settings = handle.slot.steps.settings._replace(hidden=x.size(2), dtype=x.dtype)
        steps = self.pool.take(handle.experts, settings).steps
        unread = steps.allocate(x, steps.row_shape, None, with_weights=False)
        steps.dispatch(x.new_zeros((handle.batch, x.size(2))), None, steps.describe(unread), ids)
        return steps

    def _after(self, steps: Steps, split: bool, then: Callable[[], None]) -> Finish | None:
        if not split:
            then()
            return None

        def finish() -> None:
            if self._pending is finish:
                self._pending = None
                steps.complete()
                then()

        self._pending = finish
        return finish
