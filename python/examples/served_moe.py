"""One tensor-parallel rank of Qwen3-MoE, with its parameters named, fused and padded as an inference engine's are."""

from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F

VOCABULARY_PADDING = 64


class ServedMoe(torch.nn.Module):
    """Its weights are BF16. It computes in FP32, so that its logits can be held to the trainer's."""

    def __init__(self, config: Any, group: dist.ProcessGroup) -> None:
        super().__init__()
        self.config, self.group = config, group
        ranks, hidden = group.size(), config.hidden_size
        self.heads = config.num_attention_heads // ranks, max(1, config.num_key_value_heads // ranks)
        vocabulary = -(-config.vocab_size // VOCABULARY_PADDING) * VOCABULARY_PADDING // ranks
        inner = config.moe_intermediate_size // ranks
        of_layer = {
            "input_layernorm.weight": (hidden,),
            "self_attn.qkv_proj.weight": ((self.heads[0] + 2 * self.heads[1]) * config.head_dim, hidden),
            "self_attn.q_norm.weight": (config.head_dim,),
            "self_attn.k_norm.weight": (config.head_dim,),
            "self_attn.o_proj.weight": (hidden, self.heads[0] * config.head_dim),
            "post_attention_layernorm.weight": (hidden,),
            "mlp.gate.weight": (config.num_experts, hidden),
            "mlp.experts.w13_weight": (config.num_experts, 2 * inner, hidden),
            "mlp.experts.w2_weight": (config.num_experts, hidden, inner),
        }
        self._declare("model.embed_tokens.weight", (vocabulary, hidden))
        self._declare("model.norm.weight", (hidden,))
        self._declare("lm_head.weight", (vocabulary, hidden))
        for layer in range(config.num_hidden_layers):
            for name, shape in of_layer.items():
                self._declare(f"model.layers.{layer}.{name}", shape)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """The logits of one sequence."""
        embeddings = self._weight("model.embed_tokens.weight")
        own = ids - self.group.rank() * len(embeddings)
        is_own = (own >= 0) & (own < len(embeddings))
        x = self._sum(embeddings[own * is_own] * is_own[:, None])
        for layer in range(self.config.num_hidden_layers):
            prefix = f"model.layers.{layer}"
            x = x + self._attend(f"{prefix}.self_attn", self._normalize(f"{prefix}.input_layernorm", x))
            x = x + self._mix(f"{prefix}.mlp", self._normalize(f"{prefix}.post_attention_layernorm", x))
        logits = self._normalize("model.norm", x) @ self._weight("lm_head.weight").T
        parts = [torch.empty_like(logits) for _ in range(self.group.size())]
        dist.all_gather(parts, logits, self.group)
        return torch.cat(parts, -1)[:, : self.config.vocab_size]

    def _attend(self, prefix: str, x: torch.Tensor) -> torch.Tensor:
        qkv = (x @ self._weight(f"{prefix}.qkv_proj.weight").T).unflatten(-1, (-1, self.config.head_dim))
        q, k, v = qkv.transpose(0, 1).split([self.heads[0], self.heads[1], self.heads[1]])
        q, k = (
            self._rotate(self._normalize(f"{prefix}.q_norm", q)),
            self._rotate(self._normalize(f"{prefix}.k_norm", k)),
        )
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self._sum(mixed.transpose(0, 1).flatten(1) @ self._weight(f"{prefix}.o_proj.weight").T)

    def _mix(self, prefix: str, x: torch.Tensor) -> torch.Tensor:
        scores = (x @ self._weight(f"{prefix}.gate.weight").T).softmax(-1)
        weights, ids = scores.topk(self.config.num_experts_per_tok)
        gate, up = torch.einsum("th,tkih->tki", x, self._weight(f"{prefix}.experts.w13_weight")[ids]).chunk(2, -1)
        down = self._weight(f"{prefix}.experts.w2_weight")[ids]
        return self._sum(torch.einsum("tki,tkhi,tk->th", F.silu(gate) * up, down, weights))

    def _rotate(self, x: torch.Tensor) -> torch.Tensor:
        positions, size = x.shape[-2:]
        rates = self.config.rope_parameters["rope_theta"] ** -(torch.arange(0, size, 2, device=x.device) / size)
        angles = torch.outer(torch.arange(positions, device=x.device), rates).repeat(1, 2)
        first, second = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

    def _normalize(self, prefix: str, x: torch.Tensor) -> torch.Tensor:
        return F.rms_norm(x, x.shape[-1:], self._weight(f"{prefix}.weight"), self.config.rms_norm_eps)

    def _sum(self, x: torch.Tensor) -> torch.Tensor:
        dist.all_reduce(x, group=self.group)
        return x

    def _weight(self, name: str) -> torch.Tensor:
        return self.get_parameter(name).float()

    def _declare(self, name: str, shape: tuple[int, ...]) -> None:
        *path, own_name = name.split(".")
        module: torch.nn.Module = self
        for step in path:
            if not hasattr(module, step):
                module.add_module(step, torch.nn.Module())
            module = module.get_submodule(step)
        module.register_parameter(own_name, torch.nn.Parameter(torch.zeros(shape, dtype=torch.bfloat16), False))
