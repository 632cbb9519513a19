import pytest
import torch
import torch.distributed as dist

import deep_ep
from reference import HIDDEN, Batch, assert_same, everyones, to_fp8

SIZES = [7, 0, 40]


@pytest.fixture(scope="module")
def buffer(world):
    made = deep_ep.Buffer(world, 1 << 20, 0, explicitly_destroy=True)
    yield made
    made.destroy()


def dispatch(buffer, batch, x=None, asynchronous=False, **options):
    before = buffer.capture() if asynchronous else None
    per_rank, per_node, per_expert, in_rank, event = buffer.get_dispatch_layout(
        batch.ids, batch.experts, before, asynchronous, asynchronous
    )
    *results, event = buffer.dispatch(
        batch.x if x is None else x,
        num_tokens_per_rank=per_rank,
        num_tokens_per_rdma_rank=per_node,
        is_token_in_rank=in_rank,
        num_tokens_per_expert=per_expert,
        previous_event=event,
        async_finish=asynchronous,
        **{"topk_idx": batch.ids, "topk_weights": batch.weights} | options,
    )
    assert (event.event is not None) == asynchronous
    event.current_stream_wait()
    return results


def check_step(buffer, batch, asynchronous=False):
    rows, ids, weights, counts, handle = dispatch(buffer, batch, asynchronous=asynchronous)
    assert_same(rows, batch.all_x[batch.tokens])
    assert_same(ids, batch.local_ids)
    assert_same(weights, batch.local_weights)
    assert counts == batch.counts
    output, no_weights, event = buffer.combine(
        batch.run_by_token(rows, ids, weights), handle, async_finish=asynchronous
    )
    event.current_stream_wait()
    assert_same(output, batch.expected())
    assert no_weights is None
    return handle


def test_layout(buffer, device):
    batch = Batch(0, SIZES, device)
    per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(batch.ids, batch.experts)
    ids = batch.ids.cpu()
    expected = torch.stack([(ids // batch.local_experts == rank).any(1) for rank in range(buffer.group_size)], 1)
    assert_same(in_rank, expected)
    assert_same(per_rank, expected.sum(0).int())
    assert_same(per_expert, ids[ids >= 0].bincount(minlength=batch.experts).int())


@pytest.mark.parametrize("asynchronous", [False, True])
def test_shapes_change_by_call_and_one_rank_alone_grows(buffer, device, asynchronous):
    for seed, sizes in enumerate([SIZES, [0], [1, 700, 0], [2, 0, 0]]):
        check_step(buffer, Batch(seed, sizes, device), asynchronous)
    check_step(buffer, Batch(5, SIZES, device, hidden=40, top_k=2, experts=24), asynchronous)


def test_fp8_with_scales_in_either_order(buffer, device):
    batch = Batch(6, SIZES, device)
    payload, scales = (tensor.to(device) for tensor in to_fp8(batch.x.cpu()))
    for given in (scales, scales.T.contiguous().T):
        (rows, row_scales), ids, weights, counts, handle = dispatch(buffer, batch, (payload, given), expert_alignment=8)
        for actual, expected in zip((rows, row_scales), to_fp8(batch.all_x), strict=True):
            assert_same(actual, expected[batch.tokens])
        assert counts == [-(-count // 8) * 8 for count in batch.counts]
        results = batch.run_by_token(batch.all_x[batch.tokens].to(device), ids, weights)
        assert_same(buffer.combine(results, handle)[0], batch.expected())


def test_kept_handles_go_backward_after_growth_and_on_another_buffer(buffer, world, device):
    batches = [Batch(seed, [3, 9, 5 + 500 * seed], device) for seed in range(4)]
    handles = [check_step(buffer, batch) for batch in batches]
    for batch, handle, used in zip(batches, handles, [buffer, deep_ep.Buffer(world)] * 2, strict=True):
        batch.ids, ids = batch.ids.clone(), batch.ids.fill_(0)  # the caller's own may change
        rows, *nothing, _ = used.dispatch(2 * batch.x, handle)
        assert_same(rows, 2 * batch.all_x[batch.tokens])
        assert nothing == [None] * 4
        ids, weights = batch.local_ids.to(device), batch.local_weights.to(device)
        gradients, of_weights, _ = used.combine(batch.run_by_token(rows, ids, weights), handle, weights)
        assert_same(gradients, batch.expected(2 * batch.x))
        assert_same(of_weights, batch.weights * (batch.ids >= 0))


def test_bias_and_a_bound_on_the_rows(buffer, device):
    batch = Batch(7, SIZES, device)
    rows, ids, weights, counts, handle = dispatch(buffer, batch, num_worst_tokens=200)
    assert (len(rows), counts) == (200, [])
    assert_same(ids, torch.nn.functional.pad(batch.local_ids, (0, 0, 0, 200 - len(batch.tokens)), value=-1))
    output, *_ = buffer.combine(batch.run_by_token(rows, ids, weights), handle, bias=(batch.x, batch.x))
    assert_same(output, batch.expected() + 2 * batch.x.cpu())


def test_dispatch_by_layout_alone(buffer, device):
    batch = Batch(8, SIZES, device)
    rows, ids, weights, counts, _ = dispatch(buffer, batch, topk_idx=None, topk_weights=None)
    assert_same(rows, batch.all_x[batch.tokens])
    assert (ids, weights, counts) == (None, None, batch.counts)


def test_memory_stays_flat_while_handles_are_kept(buffer, device):
    def usage():
        engine = buffer._ranks.on(device).high_throughput
        return len(engine.pool._rings), [group._java.stagingBytes() for group in engine.pool.groups.values()]

    kept = [check_step(buffer, Batch(0, [300], device))]
    before = usage()
    kept += [check_step(buffer, Batch(seed, [seed, 300 - seed, 2 * seed], device)) for seed in range(40)]
    assert usage() == before


def test_mistakes_are_refused_and_the_next_step_works(buffer, device):
    with pytest.raises(ValueError, match="ranks disagree on the bytes of a token"):
        dispatch(buffer, Batch(9, [2], device), torch.ones(2, 8 + dist.get_rank(), device=device))
    batch = Batch(9, [5], device)
    if dist.get_rank() == 0:
        with pytest.raises(ValueError, match="topk_weights must be torch.float32"):
            dispatch(buffer, batch, topk_weights=batch.weights.half())
        with pytest.raises(ValueError, match="handle must be what a dispatch"):
            buffer.combine(batch.x, ())
    handle = check_step(buffer, batch)
    with pytest.raises(ValueError, match=rf"x must be .* \[{len(batch.tokens)}, {HIDDEN}\]"):
        buffer.combine(batch.x[:1], handle)
    check_step(buffer, batch)


def test_ranks_on_several_nodes(world, device, monkeypatch):
    monkeypatch.setenv("SHUNT_NODE", str(dist.get_rank() // 2))
    monkeypatch.setenv("SHUNT_TRANSPORT", "tcp")
    buffer, batch = deep_ep.Buffer(world), Batch(10, SIZES, device)
    per_node = buffer.get_dispatch_layout(batch.ids, batch.experts)[1]
    nodes = everyones(dist.get_rank() // 2)
    assert per_node.tolist() == [int((batch.ids // (2 * batch.local_experts) == n).any(1).sum()) for n in set(nodes)]
    check_step(buffer, batch)
    dist.barrier()
