"""What dispatch and combine must give, from torch.distributed and plain indexing."""

import torch
import torch.distributed as dist

EXPERTS, TOP_K, HIDDEN = 12, 4, 256


def everyones(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def everyones_rows(rows, counts):
    """In rank order. They are not pickled, since Megatron restricts what unpickling may load."""
    whole = rows.new_empty(sum(counts), *rows.shape[1:])
    parts = whole.split(counts)
    parts[dist.get_rank()].copy_(rows)
    for rank, part in enumerate(parts):
        dist.broadcast(part, rank)
    return whole


def assert_same(actual, expected):
    """Exactly, but for the sign of a zero."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    actual, expected = (tensor.detach().cpu() for tensor in (actual, expected))
    if actual.itemsize == 1:
        actual, expected = actual.view(torch.uint8), expected.view(torch.uint8)
    assert torch.equal(actual, expected)


def assert_close(actual, expected, tolerance):
    """Relative to the largest value."""
    assert actual.shape == expected.shape
    if expected.numel() > 0:
        error = (actual.detach().cpu().double() - expected.double()).abs().max()
        assert error <= tolerance * expected.double().abs().max()


def to_fp8(values, round_scales=False):
    blocks = values.float().unflatten(-1, (-1, 128))
    amax = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-4)
    scales = amax * torch.tensor(1 / 448)
    if round_scales:
        scales = torch.exp2(torch.ceil(torch.log2(scales.double()))).float()
    payload = blocks * (1 / scales if round_scales else torch.tensor(448.0) / amax)
    return payload.flatten(-2).to(torch.float8_e4m3fn), scales.squeeze(-1)


class Batch:
    """A step on every rank. Tokens are small integers and weights eighths, so that sums are exact."""

    def __init__(self, seed, sizes, device, hidden=HIDDEN, top_k=TOP_K, experts=EXPERTS, dtype=torch.bfloat16):
        self.rank, ranks = dist.get_rank(), dist.get_world_size()
        random = torch.Generator().manual_seed(seed * ranks + self.rank)
        size = sizes[self.rank % len(sizes)]
        x = torch.randint(-4, 5, (size, hidden), generator=random).to(dtype)
        ids = torch.rand(size, experts, generator=random).argsort(1)[:, :top_k]
        ids = ids.masked_fill(torch.rand(ids.shape, generator=random) < 0.15, -1)
        weights = torch.randint(1, 5, ids.shape, generator=random) / 8
        self.x, self.ids, self.weights = x.to(device), ids.to(device), weights.to(device)

        sizes = everyones(size)
        self.all_x, all_ids, all_weights = (everyones_rows(rows, sizes) for rows in (x, ids, weights))
        self.sources = torch.arange(ranks).repeat_interleave(torch.tensor(sizes))
        self.experts, self.local_experts = experts, experts // ranks
        self.first_expert = self.rank * self.local_experts
        is_here = all_ids // self.local_experts == self.rank

        # With a row for each token.
        self.tokens = is_here.any(1).nonzero().flatten()
        self.local_ids = torch.where(is_here, all_ids - self.first_expert, -1)[self.tokens]
        self.local_weights = torch.where(is_here, all_weights, 0)[self.tokens]
        self.rank_counts = self.sources[self.tokens].bincount(minlength=ranks)

        # With a row for each of a token's experts.
        entries = [all_ids == self.first_expert + expert for expert in range(self.local_experts)]
        self.tokens_of = [chosen.any(1).nonzero().flatten() for chosen in entries]
        self.weights_of = [all_weights[chosen] for chosen in entries]
        self.counts = [len(tokens) for tokens in self.tokens_of]

    def factors(self, experts):
        """Expert e multiplies by 1, 2 or -1."""
        return (experts % 3 + 1.0).where(experts % 3 < 2, -1)

    def expected(self, x=None, weights=None):
        x, weights = self.x if x is None else x, self.weights if weights is None else weights
        return (x.float() * (self.factors(self.ids) * weights * (self.ids >= 0)).sum(1, keepdim=True)).to(x.dtype).cpu()

    def run_by_token(self, rows, local_ids, weights):
        """The experts, on rows that each stand for all of a token's experts here."""
        factors = torch.where(local_ids >= 0, self.factors(local_ids + self.first_expert) * weights, 0)
        return (rows * factors.sum(-1, keepdim=True)).to(rows.dtype)

    def run_by_expert(self, rows, local_ids):
        return (rows * self.factors(local_ids + self.first_expert)[..., None]).to(rows.dtype)

    def run_grouped(self, rows):
        """On `[L, rows, H]`."""
        return self.run_by_expert(rows, torch.arange(len(rows), device=rows.device)[:, None])

    def check_grouped(self, rows, counts, source=None):
        source = self.all_x if source is None else source
        assert counts.tolist() == self.counts
        for expert, tokens in enumerate(self.tokens_of):
            assert_same(rows[expert, : len(tokens)], source[tokens])

    def padded(self, alignment):
        """Each packed row's token and expert, both -1 in padding, and its weight."""
        tokens, experts, weights = [], [], []
        for expert, count in enumerate(self.counts):
            padding = -count % alignment
            tokens += self.tokens_of[expert].tolist() + [-1] * padding
            experts += [expert] * count + [-1] * padding
            weights += self.weights_of[expert].tolist() + [0] * padding
        return torch.tensor(tokens).long(), torch.tensor(experts).long(), torch.tensor(weights).float()

    def rows_of(self, tokens, source=None):
        source = self.all_x if source is None else source
        with_zeros = torch.cat([source.view(torch.uint8), torch.zeros(1, source.size(1) * source.itemsize).byte()])
        return with_zeros[tokens].view(source.dtype)
