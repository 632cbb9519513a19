from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from reference import EXPERTS, HIDDEN, TOP_K, Batch, assert_close, assert_same

dispatchers = pytest.importorskip("megatron.core.transformer.moe.token_dispatcher")
from megatron.core.transformer import TransformerConfig  # noqa: E402


@pytest.mark.parametrize("backend", ["deepep", "deepepv2"])
def test_flex_dispatcher_forward_and_backward(world, device, backend):
    if backend == "deepepv2" and device.type == "cpu":
        pytest.skip("Megatron makes a CUDA tensor before it creates an ElasticBuffer")
    config = TransformerConfig(
        num_layers=1,
        hidden_size=HIDDEN,
        num_attention_heads=1,
        num_moe_experts=EXPERTS,
        moe_router_topk=TOP_K,
        moe_router_dtype="fp32",
        moe_token_dispatcher_type="flex",
        moe_flex_dispatcher_backend=backend,
        add_bias_linear=False,
    )
    groups = SimpleNamespace(ep=world, tp_ep=world, expt_tp=dist.new_subgroups(1)[0])
    for seed, sizes in enumerate([[6], [9] if backend == "deepepv2" else [1, 300, 4]]):
        batch = Batch(seed, sizes, device)
        local = torch.arange(batch.local_experts, device=device)
        dispatcher = dispatchers.MoEFlexTokenDispatcher(
            len(local), (local + batch.first_expert).tolist(), config, groups
        )
        x, weights = batch.x.requires_grad_(), batch.weights.requires_grad_()
        probs = weights.new_zeros(len(x), EXPERTS + 1).scatter(1, batch.ids % (EXPERTS + 1), weights)[:, :EXPERTS]

        with torch.compiler.set_stance("force_eager"):  # Megatron would compile its own glue
            sent = dispatcher.token_dispatch(*dispatcher.dispatch_preprocess(x, batch.ids, probs))
        rows, counts, row_weights = dispatcher.dispatch_postprocess(*sent)
        assert counts.tolist() == batch.counts
        results = (
            batch.run_by_expert(rows, local.repeat_interleave(counts.to(device))) * row_weights[:, None]
        ).bfloat16()
        output = dispatcher.combine_postprocess(dispatcher.token_combine(dispatcher.combine_preprocess(results)))
        output.sum().backward()

        assert_same(output, batch.expected())
        assert_same(x.grad, batch.expected(torch.ones_like(x)))
        assert_close(weights.grad, (x.float().sum(1, True) * batch.factors(batch.ids) * (batch.ids >= 0)).cpu(), 1e-6)
