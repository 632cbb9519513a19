"""What the tests of engines share: rank 0 trains a tiny Qwen3-MoE, and ranks 1 and 2 serve it."""

import socket
from types import SimpleNamespace

import torch
import torch.distributed as dist
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

import shunt

CONFIG = Qwen3MoeConfig(
    architectures=["Qwen3MoeForCausalLM"],
    vocab_size=300,
    hidden_size=256,
    intermediate_size=512,
    moe_intermediate_size=256,
    num_hidden_layers=2,
    mlp_only_layers=[0],
    num_attention_heads=4,
    num_key_value_heads=1,
    head_dim=128,
    num_experts=4,
    num_experts_per_tok=2,
)
SETTINGS = {"checksum": True, "strict": True}


def trained(version, device="cpu"):
    """One value in fifty changes with each version."""
    with torch.device("meta"):
        model = Qwen3MoeForCausalLM(CONFIG)
    random = torch.Generator().manual_seed(0)
    weights = {}
    for name, weight in model.named_parameters():
        values = torch.randn(weight.shape, generator=random).bfloat16()
        values.view(-1)[::50] *= 1 - version / 8
        weights[name] = values.to(device)
    return weights


def apart(weights):
    """With each expert's tensors under names of their own, as checkpoints have them."""
    split = {name: weight for name, weight in weights.items() if ".experts." not in name}
    for name, stack in weights.items():
        prefix, _, kind = name.rpartition(".")
        for expert, weight in enumerate(stack if ".experts." in name else []):
            parts = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
            for part, rows in zip(parts, weight.chunk(len(parts)), strict=True):
                split[f"{prefix}.{expert}.{part}.weight"] = rows
    return split


def shapes_of(weights):
    return {name: list(weight.shape) for name, weight in weights.items()}


def group(rank, size):
    """Stands in for one of an engine's process groups, since its layers are only built."""
    ends = {"is_first_rank": rank == 0, "is_last_rank": rank == size - 1}
    device_group = SimpleNamespace(rank=lambda: rank, size=lambda: size)
    groups = {"device_group": device_group, "cpu_group": None}
    return SimpleNamespace(rank=rank, rank_in_group=rank, world_size=size, **groups, **ends)


def fleet():
    """Collective: the settings that a controller would send to the engine."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = [f"127.0.0.1:{probe.getsockname()[1]}"]
    dist.broadcast_object_list(address)
    job = {"rendezvous": address[0], "token": "a test", "size": 3, "first_rank": 1, "timeout": 120}
    return job | SETTINGS | {"shapes": shapes_of(trained(0)), "changes_only": True}


def train(job, device):
    """Sends versions 1 and 2."""
    weights = trained(1, device)
    arguments = {"token": job["token"], "device": device, "timeout": job["timeout"], "elastic": True}
    with shunt.Communicator.connect(job["rendezvous"], 0, job["size"], **arguments) as communicator:
        refitter = shunt.Refitter(communicator, weights, changes_only="host", **SETTINGS)
        full = refitter.run(1)
        for name, weight in trained(2).items():
            weights[name].copy_(weight)
        changes = refitter.run(2)
        assert changes.updated == {1, 2} and changes.link_bytes < full.link_bytes / 8
        dist.barrier()
