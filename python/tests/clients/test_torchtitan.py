import pytest
import torch
from torch.distributed.device_mesh import DeviceMesh

from reference import EXPERTS, HIDDEN, TOP_K, Batch, assert_same

dispatchers = pytest.importorskip("torchtitan.models.common.moe.token_dispatcher")
from torchtitan.distributed.deepep import deepep  # noqa: E402

# torchtitan registers its operators for CUDA alone, though nothing in them needs it.
torch.library.impl(deepep._lib, "dispatch", "CPU")(deepep._dispatch_op_impl)
torch.library.impl(deepep._lib, "combine", "CPU")(deepep._combine_op_impl)


@pytest.mark.parametrize("training", [True, False])
def test_dispatcher(world, device, training):
    class Dispatcher(dispatchers.DeepEPTokenDispatcher):
        ep_mesh = DeviceMesh.from_group(world, device.type)

    config = dispatchers.DeepEPTokenDispatcher.Config(
        num_experts=EXPERTS, top_k=TOP_K, num_max_tokens_per_rank=32, hidden_dim=HIDDEN, cuda_graph_compatible=True
    )
    dispatcher = Dispatcher(config)
    dispatcher.init_buffer()
    for seed, size in enumerate([5, 32]):
        batch = Batch(seed, [size], device)
        x = batch.x.requires_grad_()
        with torch.set_grad_enabled(training):
            rows, counts, metadata = dispatcher.dispatch(x, batch.weights, batch.ids, None)
            experts = torch.searchsorted(counts.cumsum(0), torch.arange(len(rows), device=device), right=True)
            output = dispatcher.combine(batch.run_by_expert(rows, experts), metadata, x)
        assert counts.tolist() == batch.counts
        assert_same(output, batch.expected())
        if training:
            output.sum().backward()
            assert_same(x.grad, batch.expected(torch.ones_like(x)))
