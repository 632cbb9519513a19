"""vLLM's own Qwen3-MoE is refitted through its factory, and compared with one that its own loader has filled."""

import pytest
import torch
import torch.distributed as dist

pytest.importorskip("vllm")
import vllm.platforms  # noqa: E402
from vllm.platforms.cpu import CpuPlatform  # noqa: E402

vllm.platforms.current_platform = CpuPlatform()
from vllm.config import ModelConfig, ParallelConfig, VllmConfig, set_current_vllm_config  # noqa: E402
from vllm.config.weight_transfer import WeightTransferConfig  # noqa: E402
from vllm.distributed import parallel_state  # noqa: E402
from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory  # noqa: E402
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method as unquantized  # noqa: E402
from vllm.model_executor.models.qwen3_moe import Qwen3MoeForCausalLM  # noqa: E402
from vllm.plugins import load_general_plugins  # noqa: E402
from vllm.utils.torch_utils import set_default_torch_dtype  # noqa: E402

import engines  # noqa: E402


@pytest.mark.parametrize("by_expert", [False, True])
def test_refit(world, tmp_path, monkeypatch, by_expert):
    job = engines.fleet()
    if world.rank() == 0:
        return engines.train(job, "cpu")
    for names, rank, size in (["_TP", "_EP"], world.rank() - 1, 2), (["_PP", "_DP", "_PCP", "_DCP"], 0, 1):
        for name in names:
            monkeypatch.setattr(parallel_state, name, engines.group(rank, size))
    monkeypatch.setattr(CpuPlatform, "check_and_update_config", lambda *_: None)  # no kernel runs
    monkeypatch.setattr(
        unquantized, "select_unquantized_moe_backend", lambda **_: (unquantized.UnquantizedMoeBackend.TRITON, None)
    )
    engines.CONFIG.save_pretrained(tmp_path)
    parallel = ParallelConfig(tensor_parallel_size=2, enable_expert_parallel=by_expert, rank=world.rank() - 1)
    settings = ModelConfig(str(tmp_path), skip_tokenizer_init=True, dtype="bfloat16", enforce_eager=True)
    models = []
    for _ in range(2):
        config = VllmConfig(settings, parallel_config=parallel)
        with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16), torch.no_grad():
            models.append(Qwen3MoeForCausalLM(vllm_config=config))
            for parameter in models[-1].parameters():
                parameter.zero_()
    refitted, loaded = models
    loaded.load_weights(engines.apart(engines.trained(2)).items())

    load_general_plugins()
    engine = WeightTransferEngineFactory.create_engine(WeightTransferConfig("shunt"), config, "cpu", refitted)
    engine.init_transfer_engine(engine.parse_init_info(job))
    for _ in range(2):
        engine.start_weight_update()
        engine.update_weights({})
        engine.finish_weight_update()
    dist.barrier()
    engine.shutdown()
    torch.testing.assert_close(refitted.state_dict(), loaded.state_dict(), rtol=0, atol=0)
