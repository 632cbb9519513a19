import gc

import pytest
import torch
import torch.distributed as dist

import shunt
from reference import EXPERTS, HIDDEN, TOP_K, Batch, assert_close, assert_same, to_fp8

SIZES = [7, 0, 16]
SHAPE = {"experts": EXPERTS, "top_k": TOP_K, "hidden": HIDDEN, "max_tokens": 16}
MODES = [
    ("low_latency", {"layout": "expert_major"}),
    ("low_latency", {"layout": "expert_major", "weights_in_combine": False}),
    ("low_latency", {"layout": "rank_major"}),
    ("high_throughput", {"layout": "expert_major", "alignment": 3}),
    ("high_throughput", {"layout": "expert_major", "weights_in_combine": False, "capacity": "exact"}),
    ("high_throughput", {"layout": "flat"}),
]
every_mode = pytest.mark.parametrize(("algorithm", "options"), MODES, ids=str)


@pytest.fixture(scope="module")
def groups(communicator):
    made = {name: shunt.EpGroup(communicator, name, **SHAPE) for name in ("low_latency", "high_throughput")}
    yield made
    for group in made.values():
        group.check_errors()
        group.close()


def experts(batch, received):
    rows = received.tokens
    if received.ids is not None and received.ids.dim() == rows.dim():
        return batch.run_by_token(rows, received.ids, received.weights)
    results = batch.run_grouped(rows) if received.ids is None else batch.run_by_expert(rows, received.ids)
    return results if received.weights is None else (results * received.weights[..., None]).to(rows.dtype)


def step(handle, batch, x, weights):
    received = handle.dispatch(x, batch.ids, weights)
    return handle.combine(experts(batch, received), received)


@every_mode
def test_step_gives_the_weighted_sum(groups, device, algorithm, options):
    with groups[algorithm].new_handle(**options) as handle, torch.no_grad():
        for seed, sizes in enumerate([SIZES, [0], [16, 1, 3]]):
            batch = Batch(seed, sizes, device)
            assert_same(step(handle, batch, batch.x, batch.weights), batch.expected())


@every_mode
def test_tensors_in_windows_and_split_calls(groups, device, algorithm, options):
    with groups[algorithm].new_handle(**options) as handle, torch.no_grad():
        out, results = handle.allocate_received(), handle.allocate_expert_output()
        for split in (False, True):
            batch = Batch(1, SIZES, device)
            received = handle.dispatch(batch.x, batch.ids, batch.weights, out=out, split=split)
            if split:
                handle.complete()
            output = handle.combine(results.copy_(experts(batch, received)), received, split=split)
            if split:
                handle.complete()
            assert_same(output, batch.expected())


def test_rows_arrive_in_order(groups, device):
    batch = Batch(2, SIZES, device)
    with groups["low_latency"].new_handle() as handle:
        received = handle.dispatch(batch.x, batch.ids)
        batch.check_grouped(received.tokens, received.counts)
    with groups["high_throughput"].new_handle(alignment=3, capacity="exact") as handle:
        received = handle.dispatch(batch.x, batch.ids.int())
        tokens, ids, _ = batch.padded(3)
        assert_same(received.tokens, batch.rows_of(tokens))
        assert_same(received.ids, ids.int())
        assert received.counts.tolist() == batch.counts
        assert (received.ends - received.counts).remainder(3).tolist() == [0] * batch.local_experts


def test_workspace_on_a_subgroup(world, device):
    pair = dist.new_group([0, 1])
    if dist.get_rank() < 2:
        with shunt.Communicator(pair, device=device) as communicator, torch.no_grad():
            handle = shunt.EpGroup(communicator, "low_latency", **SHAPE).new_handle(workspace=True)
            x = torch.full((16, HIDDEN), 1.0 + communicator.rank, dtype=torch.bfloat16, device=device)
            ids = torch.tensor([0, 3, 7, 11], device=device).expand(16, -1)
            received = handle.dispatch(x, ids, torch.ones_like(ids), out=handle.allocate_received())
            assert_same(handle.combine(received.tokens, received), (4 * x).cpu())
            dist.barrier(pair)
        # Its memory outlives the communicator.
        gc.collect()
        assert received.tokens[3 - 2 * communicator.rank, 0, 0] == 1
    else:
        with pytest.raises(ValueError, match="a process group that this rank is in"):
            shunt.Communicator(pair, device=device)


@pytest.mark.parametrize("algorithm", ["low_latency", "high_throughput"])
def test_quantized_and_forwarded_dispatch(groups, device, algorithm):
    batch = Batch(3, SIZES, device)
    payload, scales = to_fp8(batch.all_x)
    own = shunt.quantize(batch.x, shunt.Recipe.fp8(), "column_major")
    forwarding = torch.float8_e4m3fn, torch.float32, HIDDEN // 128
    for options, x, given in [
        ({"recipe": shunt.Recipe.fp8(), "scale_layout": "column_major"}, batch.x, None),
        ({"forwarding": forwarding}, own.payload, own.scales),
        ({"forwarding": forwarding}, own.payload, spread(own.scales)),
    ]:
        with groups[algorithm].new_handle(**options) as handle:
            received = handle.dispatch(x, batch.ids, scales=given)
            if algorithm == "low_latency":
                batch.check_grouped(received.tokens, received.counts, payload)
                batch.check_grouped(received.scales, received.counts, scales)
            else:
                tokens = batch.padded(1)[0]
                assert_same(received.tokens[: len(tokens)], payload[tokens])
                assert_same(received.scales[: len(tokens)], scales[tokens])


def with_extras(handle, batch, wide, weights, shared):
    received = handle.dispatch(wide[:, 8 : 8 + HIDDEN], batch.ids)
    return handle.combine(experts(batch, received), received, weights, addends=[shared], dtype=torch.float32)


@pytest.mark.parametrize("algorithm", ["low_latency", "high_throughput"])
def test_strided_tokens_late_weights_and_addends(groups, device, algorithm):
    batch = Batch(4, SIZES, device)
    wide = torch.nn.functional.pad(batch.x, (8, 24)).requires_grad_()
    weights, shared = batch.weights.bfloat16().requires_grad_(), batch.x.clone().requires_grad_()
    with groups[algorithm].new_handle() as handle:
        output = with_extras(handle, batch, wide, weights, shared)
        output.sum().backward()
    assert_same(output, batch.expected().float() + batch.x.cpu())
    assert_same(shared.grad, torch.ones_like(shared))
    assert_same(wide.grad[:, 8 : 8 + HIDDEN], batch.expected(torch.ones_like(batch.x)))
    assert_close(
        weights.grad, (batch.x.float().sum(1, True) * batch.factors(batch.ids) * (batch.ids >= 0)).cpu(), 2**-7
    )


def spread(tensor):
    """The same values, with gaps between them."""
    return torch.stack([tensor, tensor], -1)[..., 0]


@pytest.mark.parametrize(("algorithm", "tokens"), [("low_latency", 16), ("high_throughput", 4096)])
def test_split_calls_keep_their_copies_of_strided_tensors(communicator, device, algorithm, tokens):
    """High throughput gets more tokens than its staging holds, so that it reads some only in `complete`."""

    def complete(*likes):
        reusing_freed_memory = [torch.full_like(like, 99) for like in likes for _ in range(8)]
        handle.complete()
        del reusing_freed_memory

    batch = Batch(18, [7, 0, tokens], device)
    with shunt.EpGroup(communicator, algorithm, **SHAPE | {"max_tokens": tokens}) as group, torch.no_grad():
        handle = group.new_handle()
        received = handle.dispatch(spread(batch.x), spread(batch.ids), spread(batch.weights), split=True)
        complete(batch.x)
        results = experts(batch, received)
        with pytest.raises(ValueError, match="out must be contiguous"):
            handle.combine(results, received, out=spread(torch.empty(2, HIDDEN, dtype=results.dtype, device=device)))
        output = handle.combine(spread(results), received, spread(batch.weights), addends=[spread(batch.x)], split=True)
        complete(results, batch.x)
        assert_same(output, batch.expected() + batch.x.cpu())


def two_layers(run, batches, x, weights):
    return run(batches[1], run(batches[0], x, weights[0]), weights[1])


def check_gradients(function, batches, device):
    """Two layers share the handle, so the first one's routing is gone by the time its gradient is needed."""

    def plain(batch, x, weights):
        return x * (batch.factors(batch.ids) * weights * (batch.ids >= 0)).sum(1, keepdim=True)

    results = []
    for run in (function, lambda *arguments: two_layers(plain, *arguments)):
        x, *weights = (leaf.clone().requires_grad_() for leaf in (batches[0].x, *(b.weights for b in batches)))
        output = run(batches, x, weights)
        results.append([output, *torch.autograd.grad(output, [x, *weights], batches[1].x)])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected.detach().cpu(), 1e-6)


@every_mode
def test_gradients(communicator, device, algorithm, options):
    with shunt.EpGroup(communicator, algorithm, **SHAPE, dtype=torch.float32) as group:
        handle = group.new_handle(**options)
        batches = [Batch(seed, SIZES, device, dtype=torch.float32) for seed in (5, 6)]
        check_gradients(lambda *arguments: two_layers(lambda *a: step(handle, *a), *arguments), batches, device)


@pytest.mark.parametrize(
    ("algorithm", "options", "backend"),
    [(*MODES[0], "inductor"), (*MODES[2], "aot_eager"), (*MODES[3], "aot_eager"), (*MODES[4], "aot_eager")],
    ids=str,
)
def test_compiles_with_no_graph_break(communicator, device, algorithm, options, backend):
    torch.compiler.reset()
    with shunt.EpGroup(communicator, algorithm, **SHAPE, dtype=torch.float32) as group:
        handle = group.new_handle(**options)

        @torch.compile(fullgraph=True, dynamic=True, backend=backend)
        def compiled(*arguments):
            return two_layers(lambda *a: step(handle, *a), *arguments)

        for sizes in ([7, 5, 16], [3, 9, 2]):
            check_gradients(compiled, [Batch(seed, sizes, device, dtype=torch.float32) for seed in (7, 8)], device)


def test_calls_on_given_tensors_leave_the_compiled_graph(groups, device):
    torch.compiler.reset()
    with groups["low_latency"].new_handle() as handle, torch.no_grad():
        batch, out = Batch(9, SIZES, device), handle.allocate_received()

        @torch.compile(backend="eager")
        def compiled(x):
            received = handle.dispatch(x, batch.ids, batch.weights, out=out, split=True)
            handle.complete()
            return handle.combine(experts(batch, received), received, out=torch.empty_like(x))

        assert_same(compiled(batch.x), batch.expected())


def test_compiler_keeps_an_unused_step_and_the_order_of_the_rest(groups, device):
    torch.compiler.reset()
    with groups["low_latency"].new_handle() as handle, torch.no_grad():

        def both(first, second):
            return step(handle, first, first.x, first.weights), step(handle, second, second.x, second.weights)

        batches = Batch(9, [5], device), Batch(10, [5], device)
        run = torch.compile(lambda *b: both(*b)[1], fullgraph=True, backend="aot_eager")
        assert_same(run(*batches) if dist.get_rank() == 0 else both(*batches)[1], batches[1].expected())


@pytest.mark.parametrize(("algorithm", "options"), [MODES[0], MODES[3], MODES[5]], ids=str)
def test_captured_step_reads_new_contents(groups, gpu, algorithm, options):
    with groups[algorithm].new_handle(**options) as handle, torch.no_grad():
        batch = Batch(11, SIZES, gpu)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = step(handle, batch, batch.x, batch.weights)
            with pytest.raises(RuntimeError, match="cannot be captured"):
                groups[algorithm].new_handle()
        for seed in (12, 13):
            fresh = Batch(seed, SIZES, gpu)
            for name in ("x", "ids", "weights"):
                getattr(batch, name).copy_(getattr(fresh, name))
            graph.replay()
            assert_same(output, fresh.expected())


@pytest.mark.parametrize("algorithm", ["low_latency", "high_throughput"])
def test_sleep_gives_memory_back_and_keeps_graphs(communicator, device, algorithm):
    with shunt.EpGroup(communicator, algorithm, **(SHAPE | {"max_tokens": 32768})) as group, torch.no_grad():
        handle, batch = group.new_handle(weights_in_combine=True), Batch(16, SIZES, device)
        out, results = handle.allocate_received(), {}

        def run():
            received = handle.dispatch(batch.x, batch.ids, batch.weights, out=out)
            results["sum"] = handle.combine(received.tokens, received)

        run()
        expected = results["sum"].clone()
        if device.type == "cuda":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                run()
            run = graph.replay
        before = free_bytes(device)
        group.sleep()
        with pytest.raises(RuntimeError, match="call wake first"):
            group.check_errors()
        if device.type == "cuda":
            assert free_bytes(device) - before > out.tokens.nbytes
            results["sum"].zero_()
            run()
            assert not results["sum"].any()
        group.wake()
        run()
        assert_same(results["sum"], expected)
        group.check_errors()


def free_bytes(device):
    """Ranks may share the GPU, so none goes on until all have looked."""
    dist.barrier()
    free = torch.cuda.mem_get_info()[0] if device.type == "cuda" else 0
    dist.barrier()
    return free


@pytest.mark.parametrize("expandable", [False, True])
def test_registered_tensor_is_read_by_peers(groups, communicator, gpu, expandable):
    torch.cuda.empty_cache()
    torch.cuda.memory._set_allocator_settings(f"expandable_segments:{expandable}")
    try:
        window = communicator.register(torch.empty(50 << 20, dtype=torch.uint8, device=gpu))
    finally:
        torch.cuda.memory._set_allocator_settings("expandable_segments:False")
    with groups["high_throughput"].new_handle(layout="flat") as handle, torch.no_grad():
        batch = Batch(17, [16], gpu)
        start = (40 << 20) - batch.x.nbytes // 2  # across two pieces of an expandable segment
        x = window[start : start + batch.x.nbytes].view(batch.x.dtype).view_as(batch.x).copy_(batch.x)
        assert_same(step(handle, batch, x, batch.weights), batch.expected())


def test_step_follows_the_current_stream(groups, gpu):
    batch = Batch(14, SIZES, gpu)
    with groups["low_latency"].new_handle() as handle, torch.no_grad():
        x = torch.zeros_like(batch.x)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            assert_same(step(handle, batch, x.copy_(batch.x), batch.weights), batch.expected())


@pytest.mark.parametrize("algorithm", ["low_latency", "high_throughput"])
def test_refusal_on_one_rank_costs_the_others_nothing(groups, device, algorithm):
    batch = Batch(15, [7], device)
    with groups[algorithm].new_handle() as handle:
        if dist.get_rank() == 0:
            with pytest.raises(ValueError, match="rank 0: dispatch needs tokens"):
                handle.dispatch(batch.x.half(), batch.ids)
            with pytest.raises(ValueError, match="got 21 tokens, but .* maxTokens=16"):
                handle.dispatch(batch.x.repeat(3, 1), batch.ids.repeat(3, 1))
            with pytest.raises(ValueError, match="must be on .*, but is on meta"):
                handle.dispatch(batch.x.to("meta"), batch.ids)
            with pytest.raises(ValueError, match="split has no gradient"):
                handle.dispatch(batch.x.clone().requires_grad_(), batch.ids, split=True)
        earlier = handle.dispatch(batch.x, batch.ids, batch.weights)
        assert_same(step(handle, batch, batch.x, batch.weights), batch.expected())
        with pytest.raises(ValueError, match="last dispatch"):
            handle.combine(earlier.tokens, earlier)
    with pytest.raises(RuntimeError, match="needs an open handle"):
        handle.dispatch(batch.x, batch.ids)


def test_ranks_that_disagree_all_hear_of_it(communicator):
    with pytest.raises(ValueError, match="ranks disagree on hidden"):
        shunt.EpGroup(communicator, "low_latency", **SHAPE | {"hidden": 8 + communicator.rank})


def test_late_peer_is_named(communicator, device):
    with shunt.EpGroup(communicator, "low_latency", **SHAPE, timeout=0.3) as group:
        handle, batch = group.new_handle(), Batch(16, [3], device)
        if communicator.rank != 1:
            with pytest.raises(shunt.ShuntError, match="rank 1"):
                handle.dispatch(batch.x, batch.ids).counts.cpu()
                group.check_errors()
        dist.barrier()
