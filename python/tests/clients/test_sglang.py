from types import SimpleNamespace

import pytest
import torch

from reference import EXPERTS, HIDDEN, TOP_K, Batch, assert_same, to_fp8

pytest.importorskip("sglang")
from sglang.srt.layers import deep_gemm_wrapper  # noqa: E402
from sglang.srt.layers.dp_attention import set_is_extend_in_batch  # noqa: E402
from sglang.srt.layers.moe.token_dispatcher import deepep, deepep_v2  # noqa: E402
from sglang.srt.layers.moe.utils import DeepEPMode  # noqa: E402
from sglang.srt.runtime_context import get_context  # noqa: E402

SIZES = [7, 0, 16]


@pytest.fixture(autouse=True)
def server(device, monkeypatch):
    """What SGLang's server would have set up, or found on a GPU."""
    monkeypatch.setattr(deep_gemm_wrapper, "ENABLE_JIT_DEEPGEMM", True)
    if device.type == "cpu":
        monkeypatch.setattr(
            torch.cuda, "get_device_properties", lambda device: SimpleNamespace(multi_processor_count=1)
        )
    with get_context().override_server_args(deepep_v2_mode="hybrid"):
        yield


def shape_on(world):
    return {
        "group": world,
        "router_topk": TOP_K,
        "num_experts": EXPERTS,
        "num_local_experts": EXPERTS // world.size(),
        "hidden_size": HIDDEN,
        "params_dtype": torch.bfloat16,
    }


def dispatch(dispatcher, batch, is_prefill):
    set_is_extend_in_batch(is_prefill)
    return dispatcher.dispatch(batch.x, SimpleNamespace(topk_ids=batch.ids, topk_weights=batch.weights))


@pytest.mark.parametrize("return_recv_hook", [False, True])
def test_prefill_and_decode_on_one_buffer(world, device, return_recv_hook):
    dispatcher = deepep.DeepEPDispatcher(
        **shape_on(world), deepep_mode=DeepEPMode.AUTO, async_finish=True, return_recv_hook=return_recv_hook
    )
    dispatcher.set_quant_config(
        {"normal_dispatcher_output_dtype": "bf16", "low_latency_dispatcher_output_dtype": "fp8"}
    )
    for seed in range(2):
        batch = Batch(seed, SIZES, device)
        rows, _, ids, weights, counts = dispatch(dispatcher, batch, is_prefill=True)
        assert counts == [-(-count // 128) * 128 for count in batch.counts]
        assert_same(dispatcher.combine((batch.run_by_token(rows, ids, weights), ids, weights)), batch.expected())

        rows, scales, ids, weights, counts, *_ = dispatch(dispatcher, batch, is_prefill=False)
        batch.check_grouped(rows, counts, to_fp8(batch.all_x)[0])
        rows = (rows.float() * scales.repeat_interleave(128, -1)).round().bfloat16()
        assert_same(dispatcher.combine((batch.run_grouped(rows), ids, weights)), batch.expected())


@pytest.mark.parametrize("is_prefill", [True, False])
def test_elastic(world, device, is_prefill):
    dispatcher = deepep_v2.DeepEPv2Dispatcher(**shape_on(world), use_fp8_dispatch=False)
    batch = Batch(2, SIZES, device)
    sent = dispatch(dispatcher, batch, is_prefill)
    rows = sent.hidden_states
    experts = torch.searchsorted(
        sent.psum_num_recv_tokens_per_expert, torch.arange(len(rows), device=device), right=True
    )
    results = (batch.run_by_expert(rows, experts) * sent.topk_weights[:, None]).bfloat16()
    assert_same(dispatcher.combine(deepep_v2.DeepEPv2CombineInput(results, None)), batch.expected())
