import pytest
import torch

import deep_ep
from reference import EXPERTS, HIDDEN, TOP_K, Batch, assert_same, to_fp8

SIZES, MOST = [7, 0, 16], 16


@pytest.fixture(scope="module")
def buffer(world):
    made = deep_ep.ElasticBuffer(
        world, num_max_tokens_per_rank=64, hidden=HIDDEN, num_topk=TOP_K, explicitly_destroy=True
    )
    assert made.num_bytes == deep_ep.ElasticBuffer.get_buffer_size_hint(world, 64, HIDDEN, TOP_K)
    yield made
    made.destroy()


def dispatch(buffer, batch, x=None, **options):
    *results, event = buffer.dispatch(
        batch.x if x is None else x,
        batch.ids,
        batch.weights,
        **{"num_experts": EXPERTS, "num_max_tokens_per_rank": MOST} | options,
    )
    event.current_stream_wait()
    return results


def aligned(counts, alignment):
    return [-(-count // alignment) * alignment for count in counts]


@pytest.mark.parametrize("do_cpu_sync", [True, False])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_row_for_each_token(buffer, device, do_cpu_sync, asynchronous):
    batch = Batch(0, SIZES, device)
    options = {"async_with_compute_stream": asynchronous}
    rows, ids, weights, handle = dispatch(buffer, batch, expert_alignment=4, do_cpu_sync=do_cpu_sync, **options)
    count = len(batch.tokens)
    assert len(rows) == (count if do_cpu_sync else buffer.num_ranks * MOST)
    assert_same(rows[:count], batch.all_x[batch.tokens])
    assert_same(ids[:count], batch.local_ids)
    assert_same(weights[:count], batch.local_weights)
    assert handle.num_recv_tokens_per_expert_list == (aligned(batch.counts, 4) if do_cpu_sync else [])
    assert_same(handle.psum_num_recv_tokens_per_scaleup_rank, batch.rank_counts.cumsum(0).int())
    assert_same(handle.psum_num_recv_tokens_per_expert, torch.tensor(aligned(batch.counts, 4)).cumsum(0).int())

    output, returned, event = buffer.combine(batch.run_by_token(rows, ids, weights), handle, weights, **options)
    with event:
        pass
    assert_same(output, batch.expected())
    assert_same(returned, batch.weights * (batch.ids >= 0))


@pytest.mark.parametrize("do_cpu_sync", [True, False])
@pytest.mark.parametrize("alignment", [1, 6, 128])
def test_row_for_each_expert(buffer, device, do_cpu_sync, alignment):
    batch = Batch(1, SIZES, device)
    rows, ids, weights, handle = dispatch(
        buffer, batch, do_expand=True, expert_alignment=alignment, do_cpu_sync=do_cpu_sync
    )
    tokens, experts, expected_weights = batch.padded(alignment)
    worst = buffer.num_ranks * MOST * min(TOP_K, batch.local_experts) + (alignment - 1) * batch.local_experts
    assert len(rows) == (len(tokens) if do_cpu_sync else aligned([worst], alignment)[0])
    assert ids is None
    assert_same(rows[: len(tokens)], batch.rows_of(tokens))
    assert_same(weights[: len(tokens)], expected_weights)
    starts = torch.tensor([0, *aligned(batch.counts, alignment)[:-1]]).cumsum(0)
    assert_same(handle.psum_num_recv_tokens_per_expert, (starts + torch.tensor(batch.counts)).int())
    assert_same(handle.psum_num_recv_tokens_per_scaleup_rank, batch.rank_counts.cumsum(0).int())

    experts = torch.nn.functional.pad(experts, (0, len(rows) - len(tokens))).to(device)
    results = (batch.run_by_expert(rows, experts) * weights[:, None]).bfloat16()
    output, returned, _ = buffer.combine(results, handle, weights, bias=batch.x)
    assert_same(output, batch.expected() + batch.x.cpu())
    assert_same(returned, batch.weights * (batch.ids >= 0))


def test_fp8_with_column_major_scales(buffer, device):
    batch = Batch(2, SIZES, device)
    x = tuple(tensor.to(device) for tensor in to_fp8(batch.x.cpu()))
    (rows, scales), *_ = dispatch(
        buffer, batch, x, do_expand=True, expert_alignment=2, use_tma_aligned_col_major_sf=True
    )
    assert scales.stride() == (1, aligned([len(rows)], 4)[0])
    for actual, source in zip((rows, scales), to_fp8(batch.all_x), strict=True):
        assert_same(actual, batch.rows_of(batch.padded(2)[0], source))


def test_kept_handles_dispatch_again_while_the_limit_varies(buffer, device):
    batches = [Batch(seed, [3, most, 0], device) for seed, most in enumerate([4, 11, 300, 5])]
    handles = [dispatch(buffer, b, num_max_tokens_per_rank=len(b.all_x) - 3)[-1] for b in batches]
    for batch, handle in zip(batches, handles, strict=True):
        rows, ids, weights, same, _ = buffer.dispatch(
            -batch.x, handle=handle, num_sms=handle.num_sms, do_cpu_sync=False
        )
        assert (weights, same) == (None, handle)
        assert_same(rows, -batch.all_x[batch.tokens])
        results = batch.run_by_token(rows, ids, batch.local_weights.to(device))
        assert_same(buffer.combine(results, handle)[0], batch.expected(-batch.x))


def test_captured_step_after_a_warm_up_of_another_size(buffer, gpu):
    batch = Batch(3, [5], gpu)

    def step(most):
        rows, _, weights, handle = dispatch(
            buffer, batch, num_max_tokens_per_rank=most, do_expand=True, do_cpu_sync=False
        )
        output, _, event = buffer.combine((rows * weights[:, None]).bfloat16(), handle, async_with_compute_stream=True)
        event.current_stream_wait()
        return output

    step(64)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = step(8)
    for seed in (4, 5):
        batch.ids.copy_(Batch(seed, [5], gpu).ids)
        graph.replay()
        assert_same(output, (batch.x * (batch.weights * (batch.ids >= 0)).sum(1, True)).bfloat16())


def test_mistakes_are_refused(buffer, world, device):
    batch = Batch(6, [5], device)
    with pytest.raises(ValueError, match="got 5 tokens, but num_max_tokens_per_rank is 4"):
        dispatch(buffer, batch, num_max_tokens_per_rank=4)
    with pytest.raises(NotImplementedError, match="num_cpu_bytes"):
        deep_ep.ElasticBuffer(world, num_cpu_bytes=1 << 21)
    with pytest.raises(ValueError, match="expert_alignment is 8, but the handle's is 1"):
        buffer.dispatch(batch.x, handle=dispatch(buffer, batch)[-1], expert_alignment=8)
    buffer.barrier()
