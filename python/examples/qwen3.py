"""Spreads the experts of transformers' Qwen3-MoE over the ranks, for decoding, CUDA graphs and training alike."""

from typing import Any

import torch
from torch import Tensor, nn

import shunt


class SpreadExperts(nn.Module):
    """Stands in for a layer's experts, and keeps only this rank's."""

    def __init__(self, experts: Any, group: shunt.EpGroup, handle: shunt.EpHandle) -> None:
        super().__init__()
        self.gate_up_proj = nn.Parameter(experts.gate_up_proj.detach()[group.local_experts])
        self.down_proj = nn.Parameter(experts.down_proj.detach()[group.local_experts])
        self.handle = handle

    def forward(self, tokens: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        received = self.handle.dispatch(tokens, ids, weights)
        # A server would give received.counts to a masked grouped GEMM, and skip the rows that are not filled.
        gate, up = torch.bmm(received.tokens, self.gate_up_proj.mT).chunk(2, -1)
        results = torch.bmm(nn.functional.silu(gate) * up, self.down_proj.mT)
        return self.handle.combine(results, received)


def spread_experts(model: Any, communicator: shunt.Communicator, max_tokens: int) -> shunt.EpGroup:
    """Every rank must then run the same number of forward passes."""
    config = model.config
    group = shunt.EpGroup(
        communicator,
        "low_latency",
        experts=config.num_experts,
        top_k=config.num_experts_per_tok,
        hidden=config.hidden_size,
        max_tokens=max_tokens,
        dtype=model.dtype,
    )
    handle = group.new_handle("expert_major")  # one serves all the layers
    for layer in model.model.layers:
        if hasattr(layer.mlp, "experts"):
            layer.mlp.experts = SpreadExperts(layer.mlp.experts, group, handle)
    return group
