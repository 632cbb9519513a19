"""SGLang's own Qwen3-MoE is refitted through its updater, and compared with one that its own loader has filled."""

import pytest
import torch
import torch.distributed as dist

pytest.importorskip("sglang")
from sglang.srt.layers.rotary_embedding import base as rotary_embedding  # noqa: E402
from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater  # noqa: E402
from sglang.srt.model_loader.utils import set_default_torch_dtype  # noqa: E402
from sglang.srt.models.qwen3_moe import Qwen3MoeForCausalLM  # noqa: E402
from sglang.srt.runtime_context import get_context, get_parallel  # noqa: E402

import engines  # noqa: E402
import shunt.sglang  # noqa: E402

LOADER = "shunt.sglang.load"


@pytest.mark.parametrize("by_expert", [False, True])
def test_refit(world, monkeypatch, by_expert):
    monkeypatch.setattr(engines.CONFIG, "mlp_only_layers", [])  # its model has no dense layers
    monkeypatch.setattr(rotary_embedding, "_is_cpu", True)  # or it would look for vLLM's kernel, though none runs
    job = engines.fleet()
    if world.rank() == 0:
        return engines.train(job, "cpu")
    rank = world.rank() - 1
    both, alone = (rank, 2), (0, 1)
    groups = {"tp": both, "attn_tp": both, "pp": alone, "attn_cp": alone, "moe_dp": alone}
    groups |= {"moe_ep": both, "moe_tp": alone} if by_expert else {"moe_ep": alone, "moe_tp": both}
    parallel = {f"{name}_rank": place[0] for name, place in groups.items()}
    parallel |= {f"{name}_group": engines.group(*place) for name, place in groups.items()}
    arguments = {"tp_size": 2, "ep_size": 2 if by_expert else 1, "device": "cpu"}
    with get_context().override_server_args(**arguments), get_parallel().override(attn_dp_rank=0, **parallel):
        with set_default_torch_dtype(torch.bfloat16), torch.no_grad():
            refitted, loaded = Qwen3MoeForCausalLM(engines.CONFIG), Qwen3MoeForCausalLM(engines.CONFIG)
            for parameter in *refitted.parameters(), *loaded.parameters():
                parameter.zero_()
        loaded.load_weights(engines.apart(engines.trained(2)).items())

        unused = dict.fromkeys(["model_config", "update_model_fields", "recapture_cuda_graph", "get_model_runner"])
        updater = WeightUpdater(
            tp_rank=rank, device="cpu", gpu_id=0, custom_weight_loaders=[LOADER], get_model=lambda: refitted, **unused
        )
        for request in shunt.sglang.request(connect=job), shunt.sglang.request(), shunt.sglang.request():
            assert updater.update_weights_from_tensor(request, LOADER) == (True, "Success")
    dist.barrier()
    torch.testing.assert_close(refitted.state_dict(), loaded.state_dict(), rtol=0, atol=0)
