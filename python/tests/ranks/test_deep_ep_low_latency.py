import pytest
import torch
import torch.distributed as dist

import deep_ep
from reference import EXPERTS, Batch, assert_same, to_fp8

SIZES, MOST = [7, 0, 16], 16


@pytest.fixture(scope="module")
def buffer(world):
    hint = deep_ep.Buffer.get_low_latency_rdma_size_hint(MOST, 512, world.size(), EXPERTS)
    made = deep_ep.Buffer(world, 0, hint, low_latency_mode=True, explicitly_destroy=True)
    yield made
    made.destroy()


def dispatch(buffer, batch, **options):
    return buffer.low_latency_dispatch(batch.x, batch.ids, MOST, EXPERTS, **{"use_fp8": False} | options)


def combine(buffer, batch, rows, handle, **options):
    return buffer.low_latency_combine(batch.run_grouped(rows), batch.ids, batch.weights, handle, **options)


@pytest.mark.parametrize("options", [{}, {"async_finish": True}, {"return_recv_hook": True}], ids=str)
def test_step(buffer, device, options):
    totals = torch.ones(EXPERTS // buffer.group_size, dtype=torch.int32, device=device)
    for seed, sizes in enumerate([SIZES, [0], [1, 2, 3]]):
        batch, before = Batch(seed, sizes, device), totals.clone()
        rows, counts, handle, event, hook = dispatch(
            buffer, batch, cumulative_local_expert_recv_stats=totals, **options
        )
        (hook or event.current_stream_wait)()
        assert rows.shape[:2] == (batch.local_experts, buffer.group_size * MOST)
        batch.check_grouped(rows, counts)
        assert_same(totals, before + counts)
        output, event, hook = combine(buffer, batch, rows, handle, **options)
        (hook or event.current_stream_wait)()
        assert_same(output, batch.expected())


@pytest.mark.parametrize(("round_scale", "use_ue8m0"), [(False, False), (True, False), (True, True)])
def test_fp8_has_column_major_scales(buffer, device, round_scale, use_ue8m0):
    batch = Batch(3, SIZES, device, hidden=1024)
    (rows, scales), counts, *_ = dispatch(buffer, batch, use_fp8=True, round_scale=round_scale, use_ue8m0=use_ue8m0)
    payload, expected = to_fp8(batch.all_x, round_scale)
    if use_ue8m0:
        expected = (expected.view(torch.int32) >> 23).byte().view(torch.int32)
    assert scales.stride() == (scales[0].numel(), 1, rows.size(1))
    batch.check_grouped(rows, counts, payload)
    batch.check_grouped(scales, counts, expected)


def test_sends_wait_for_no_one_and_free_their_inputs(buffer, device):
    batch = Batch(4, SIZES, device)
    expected, is_first = batch.expected(), dist.get_rank() == 0
    dispatch(buffer, batch)  # the first of a shape sets up

    def first_rank_first(send):
        results = send() if is_first else None
        dist.barrier()
        return results or send()

    rows, counts, handle, _, hook = first_rank_first(lambda: dispatch(buffer, batch, return_recv_hook=True))
    batch.x.fill_(9)
    hook()
    results, out = batch.run_grouped(rows), torch.empty_like(batch.x)
    output, _, hook = first_rank_first(
        lambda: buffer.low_latency_combine(results, batch.ids, batch.weights, handle, return_recv_hook=True, out=out)
    )
    results.fill_(9)
    batch.weights.fill_(9)
    hook()
    assert output is out
    assert_same(out, expected)


def test_more_batches_are_live_than_deep_ep_allows(buffer, device):
    batches = [Batch(seed, SIZES, device) for seed in range(5, 9)]
    sent = [dispatch(buffer, batch, return_recv_hook=True) for batch in batches]
    for *_, hook in sent:
        hook()
    for batch, (rows, _, handle, *_) in [*zip(batches, sent, strict=True)] * 2:
        assert_same(combine(buffer, batch, rows, handle)[0], batch.expected())


def test_zero_copy(buffer, device):
    batch = Batch(9, SIZES, device)
    rows, _, handle, *_ = dispatch(buffer, batch)
    buffer.get_next_low_latency_combine_buffer(handle).copy_(batch.run_grouped(rows))
    output, *_ = buffer.low_latency_combine(rows, batch.ids, batch.weights, handle, zero_copy=True)
    assert_same(output, batch.expected())


def test_one_rank_replays_a_graph_while_the_others_run_eagerly(buffer, gpu):
    batch = Batch(10, SIZES, gpu)
    factors = batch.run_grouped(torch.ones(batch.local_experts, 1, 1, dtype=torch.bfloat16, device=gpu))

    def step():
        rows, _, handle, _, hook = dispatch(buffer, batch, return_recv_hook=True)
        hook()
        output, event, _ = buffer.low_latency_combine(
            rows * factors, batch.ids, batch.weights, handle, async_finish=True
        )
        event.current_stream_wait()
        return output

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    for turn in range(3):
        batch.x.neg_()
        if turn == dist.get_rank() or turn == 2:
            graph.replay()
            assert_same(captured, batch.expected())
        else:
            assert_same(step(), batch.expected())


def test_masked_rank_adds_nothing_until_the_mask_is_cleaned(world, device):
    buffer, batch = deep_ep.Buffer(world, low_latency_mode=True, enable_shrink=True), Batch(11, [5], device)
    last, status = world.size() - 1, torch.empty(world.size(), dtype=torch.int32, device=device)

    def step():
        rows, _, handle, *_ = dispatch(buffer, batch)
        return combine(buffer, batch, rows, handle)[0].cpu()

    step()
    dist.barrier()
    if dist.get_rank() != last:
        buffer.low_latency_update_mask_buffer(last, True)
        assert_same(step(), batch.expected(weights=batch.weights * (batch.ids // batch.local_experts != last)))
        buffer.low_latency_query_mask_buffer(status)
        assert status.tolist() == [0] * last + [1]
    buffer.get_local_buffer_tensor(torch.int8, use_rdma_buffer=True).zero_()
    buffer.low_latency_clean_mask_buffer()
    assert_same(step(), batch.expected())
    buffer.low_latency_query_mask_buffer(status)
    assert not status.any()
    dist.barrier()


def test_what_cannot_be_honoured_is_refused_by_name(buffer, device):
    batch = Batch(12, [5], device)
    rows, _, handle, *_ = dispatch(buffer, batch, use_nvfp4=False)
    for name, value in {"use_nvfp4": True, "dispatch_wait_recv_cost_stats": batch.ids}.items():
        with pytest.raises(NotImplementedError, match=name):
            dispatch(buffer, batch, **{name: value})
    for name, value in {"use_logfmt": True, "overlap": True, "combine_wait_recv_cost_stats": batch.ids}.items():
        with pytest.raises(NotImplementedError, match=name):
            combine(buffer, batch, rows, handle, **{name: value})
    assert_same(combine(buffer, batch, rows, handle)[0], batch.expected())
