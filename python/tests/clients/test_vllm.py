import pytest
import torch

import deep_ep
from reference import EXPERTS, TOP_K, Batch, assert_same, to_fp8

pytest.importorskip("vllm")
from vllm.model_executor.layers.fused_moe import modular_kernel  # noqa: E402
from vllm.model_executor.layers.fused_moe import topk_weight_and_reduce as reduce  # noqa: E402
from vllm.model_executor.layers.fused_moe.config import FusedMoEQuantConfig  # noqa: E402
from vllm.model_executor.layers.fused_moe.prepare_finalize import deepep_ht, deepep_ll, deepep_v2  # noqa: E402

HIDDEN, SIZES = 2048, [7, 1, 16]
PLAIN = FusedMoEQuantConfig.make()


def check_step(stage, batch):
    rows, _, _, ids, weights = stage.prepare(batch.x, batch.weights, batch.ids, EXPERTS, None, False, PLAIN)
    local_ids = torch.where(ids // batch.local_experts == batch.rank, ids - batch.first_expert, -1)
    output = torch.empty_like(batch.x)
    results = batch.run_by_token(rows, local_ids, weights)
    stage.finalize_async(output, results, weights, ids, False, reduce.TopKWeightAndReduceNoOP())()
    assert_same(output, batch.expected())


def test_high_throughput(world, device, monkeypatch):
    monkeypatch.setattr(modular_kernel, "PIN_MEMORY", device.type == "cuda")
    batch = Batch(0, SIZES, device, HIDDEN)
    buffer = deep_ep.Buffer(group=world, num_nvl_bytes=1 << 30, num_rdma_bytes=0, num_qps_per_rank=1)
    check_step(deepep_ht.DeepEPHTPrepareAndFinalize(buffer, world.size(), world.size(), batch.first_expert), batch)


@pytest.mark.parametrize("use_fp8", [False, True])
def test_low_latency(world, device, use_fp8):
    batch = Batch(1, SIZES, device, HIDDEN)
    stage = deepep_ll.DeepEPLLPrepareAndFinalize(
        deep_ep.Buffer(world, low_latency_mode=True), 16, world.size(), use_fp8
    )
    config = FusedMoEQuantConfig.make(torch.float8_e4m3fn, block_shape=[128, 128]) if use_fp8 else PLAIN
    rows, scales, metadata, *_ = stage.prepare(batch.x, batch.weights, batch.ids, EXPERTS, None, False, config)
    if use_fp8:
        batch.check_grouped(rows, metadata.expert_num_tokens, to_fp8(batch.all_x)[0])
        rows = deepep_ll.dequant_fp8(rows, scales).round().bfloat16()
    output = torch.empty_like(batch.x)
    delegate = reduce.TopKWeightAndReduceDelegate()
    hook, _ = stage.finalize_async(output, batch.run_grouped(rows), batch.weights, batch.ids, False, delegate)
    hook()
    assert_same(output, batch.expected())


@pytest.mark.parametrize("do_expand", [False, True])
def test_elastic(world, device, do_expand):
    if not do_expand and device.type == "cpu":
        pytest.skip("vLLM renumbers the ids with a Triton kernel")
    batch = Batch(2, [9, 16, 12], device, HIDDEN)
    buffer = deep_ep.ElasticBuffer(world, num_max_tokens_per_rank=64, hidden=HIDDEN, num_topk=TOP_K)
    size = world.size()
    options = {"do_expand": do_expand, "expert_alignment": 96 if do_expand else 1}
    check_step(
        deepep_v2.DeepEPV2PrepareAndFinalize(buffer, size, size, batch.first_expert, EXPERTS, TOP_K, **options), batch
    )
