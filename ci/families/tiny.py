"""Tiny random models of each family, as transformers saves them."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, PreTrainedModel

TEXT: dict[str, Any] = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
MOE = TEXT | {"num_experts_per_tok": 2, "moe_intermediate_size": 128}
LOCAL_EXPERTS = TEXT | {"num_experts_per_tok": 2, "num_local_experts": 4}
SHARED_EXPERT = MOE | {"num_experts": 4, "shared_expert_intermediate_size": 128}
ROUTED = MOE | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
LATENT = {key: value for key, value in ROUTED.items() if key != "head_dim"} | {
    "num_key_value_heads": 8,
    "q_lora_rank": 64,
    "kv_lora_rank": 128,  # so that kv_a_proj_with_mqa is not whole blocks, as in the real models
    "qk_rope_head_dim": 32,
    "qk_nope_head_dim": 32,
    "v_head_dim": 32,
}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
QWEN_VISION = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 128}
SIGLIP = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
QWEN35_MOE = {key: value for key, value in SHARED_EXPERT.items() if key != "intermediate_size"} | DELTA_NET

SETTINGS: dict[str, dict[str, Any]] = {
    "llama": TEXT | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "mistral": TEXT,
    "mixtral": LOCAL_EXPERTS,
    "qwen2": TEXT,
    "qwen2_moe": SHARED_EXPERT,
    "qwen3": TEXT,
    "qwen3_moe": MOE | {"num_experts": 4},
    "qwen3_moe+stacked": MOE | {"num_experts": 4},
    "qwen3_next": SHARED_EXPERT | DELTA_NET,
    "qwen3_5_text": TEXT | DELTA_NET,
    "qwen3_5_moe_text": QWEN35_MOE,
    "qwen3_5": {"text_config": TEXT | DELTA_NET, "vision_config": QWEN_VISION},
    "qwen3_5_moe": {"text_config": QWEN35_MOE, "vision_config": QWEN_VISION},
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
    "dots1": ROUTED | {"n_shared_experts": 1},
    "exaone4": TEXT,
    "glm": TEXT,
    "glm4": TEXT,
    "glm4_moe": ROUTED | {"attention_bias": True, "use_qk_norm": True},
    "glm4_moe_lite": LATENT,
    "phi3": TEXT,
    "phimoe": LOCAL_EXPERTS,
    "gemma": TEXT,
    "gemma2": TEXT,
    "gemma3_text": TEXT,
    "gemma3": {"text_config": TEXT, "vision_config": SIGLIP | {"image_size": 32}, "mm_tokens_per_image": 4},
    "granite": TEXT,
    "granitemoe": LOCAL_EXPERTS,
    "gpt_oss": LOCAL_EXPERTS,
    "smollm3": TEXT,  # not among the rules
    "gpt2": {"vocab_size": 256, "n_embd": 128, "n_layer": 2, "n_head": 4, "bos_token_id": 1, "eos_token_id": 2},
}


def save(name: str, folder: Path) -> None:
    family, _, variant = name.partition("+")
    config = AutoConfig.for_model(family, **SETTINGS[name])
    has_images = "vision_config" in SETTINGS[name]
    factory = transformers.AutoModelForImageTextToText if has_images else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    model: PreTrainedModel = factory.from_config(config)
    # Biases and norms start out constant, which would hide a wrong split.
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    model.to(torch.bfloat16).save_pretrained(folder, save_original_format=variant != "stacked")
