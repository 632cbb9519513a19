"""DeepEP's description of a rank's routing, which Shunt's own dispatch has no need of."""

import torch
from torch import Tensor

from deep_ep import _arguments as arguments
from deep_ep._ranks import Ranks, rank_of_each_expert


def layout_of(ranks: Ranks, topk_idx: Tensor, experts: int) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    rank_of, node_of = ranks.owners(experts)
    chosen = topk_idx.long().clamp(-1, experts) % (experts + 1)

    def reached(owner_of: Tensor, owners: int) -> Tensor:
        marks = topk_idx.new_zeros((topk_idx.size(0), owners + 1), dtype=torch.bool)
        return marks.scatter_(1, owner_of[chosen], True)[:, :owners].contiguous()

    in_rank = reached(rank_of, ranks.communicator.size)
    per_node = reached(node_of, ranks.nodes).sum(0, dtype=torch.int32) if ranks.nodes > 1 else None
    ones = topk_idx.new_ones((), dtype=torch.int32).expand(chosen.numel())
    per_expert = ones.new_zeros(experts + 1).scatter_add_(0, chosen.flatten(), ones)
    return in_rank.sum(0, dtype=torch.int32), per_node, per_expert[:experts], in_rank


def ids_for(ranks: Ranks, is_token_in_rank: Tensor | None, experts: int) -> Tensor:
    """Ids that take each token to its ranks."""
    assert is_token_in_rank is not None
    size = ranks.communicator.size
    arguments.check_tensor(
        "is_token_in_rank", is_token_in_rank, (len(is_token_in_rank), size), is_token_in_rank, torch.bool
    )
    owners = rank_of_each_expert(size, experts)
    firsts = [owners.index(rank) if rank in owners else -1 for rank in range(size)]
    return torch.where(is_token_in_rank, torch.tensor(firsts, device=is_token_in_rank.device), -1)
