"""Each rank's file is loaded as a narrower model, and their attention and MLP outputs add up to the whole one's."""

import copy
import json
import re
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from common import load, relative_error, shunt

RANKS = 4  # more than the KV heads
TOLERANCE = 1e-4
TOKENS = torch.tensor([[5, 17, 3, 200, 41, 99, 7]])
BLOCKS = re.compile(r"(?!.*(vision|visual)).*\.\d+\.(self_attn|linear_attn|attn|mlp|block_sparse_moe)")
DIVIDED = [
    "num_attention_heads",
    "num_key_value_heads",
    "linear_num_key_heads",
    "linear_num_value_heads",
    "intermediate_size",
    "moe_intermediate_size",
    "shared_expert_intermediate_size",
    "vocab_size",
]
# Every rank has these whole, and an engine adds them once.
ADDED_ONCE = re.compile(r"(?!.*(vision|visual)).*(o_proj|down_proj|c_proj)[._]bias")
STACKED = re.compile(r"(.*\.experts)\.(\w+\.weight)")


def reshard(source: Path, target: Path, ranks: int) -> None:
    system = target.with_suffix(".json")
    sides = {"train": {"num_gpus": 2, "tp_size": 2}, "generation": {"num_gpus": ranks, "tp_size": ranks}}
    system.write_text(json.dumps(sides))
    shunt("reshard", source, target, "--system-config", system)


def tensors_of(ranks: Path, rank: int) -> dict[str, torch.Tensor]:
    """With experts apart again."""
    tensors = {}
    for name, tensor in load_file(ranks / f"rank-{rank}.safetensors").items():
        if stacked := STACKED.fullmatch(name):
            tensors |= {f"{stacked[1]}.{index}.{stacked[2]}": expert.clone() for index, expert in enumerate(tensor)}
        else:
            tensors[name] = tensor * 0 if rank > 0 and ADDED_ONCE.fullmatch(name) else tensor
    return tensors


def narrow_model(whole: Path, tensors: dict[str, torch.Tensor], folder: Path) -> Any:
    config = json.loads((whole / "config.json").read_text())
    text = config.get("text_config", config)
    text |= {key: max(1, text[key] // RANKS) for key in DIVIDED if key in text}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    model = load(folder)
    shutil.rmtree(folder)
    return model


def narrow_gpt2(model: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """No configuration describes a GPT-2 whose heads do not fill its width."""
    narrow = copy.deepcopy(model)
    stored = {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
    for name, parameter in narrow.transformer.named_parameters():
        parameter.data = stored[name].float()
    for block in narrow.transformer.h:
        block.attn.split_size //= RANKS
        block.attn.c_attn.nf //= RANKS
        block.mlp.c_fc.nf //= RANKS
    return narrow


def first_of(output: Any) -> torch.Tensor:
    result: torch.Tensor = output[0] if isinstance(output, tuple) else output
    return result


def record_calls(model: Any) -> dict[str, tuple[Any, Any, torch.Tensor]]:
    """The arguments and the output of each attention and MLP."""
    calls = {}

    def hook(module: Any, args: Any, kwargs: Any, output: Any) -> None:
        calls[names[module]] = (args, kwargs, first_of(output).clone())

    names = {module: name for name, module in model.named_modules() if BLOCKS.fullmatch(name)}
    hooks = [module.register_forward_hook(hook, with_kwargs=True) for module in names]
    model(input_ids=TOKENS, use_cache=False)
    for handle in hooks:
        handle.remove()
    assert len(calls) == 2 * model.config.get_text_config().num_hidden_layers, calls.keys()
    return calls


@torch.no_grad()
def check(whole: Path, work: Path) -> str:
    reshard(whole, work / "ranks", RANKS)
    model = load(whole)
    calls = record_calls(model)
    sums = {name: torch.zeros_like(output) for name, (_, _, output) in calls.items()}
    for rank in range(RANKS):
        tensors = tensors_of(work / "ranks", rank)
        is_gpt2 = model.config.model_type == "gpt2"
        shard = narrow_gpt2(model, tensors) if is_gpt2 else narrow_model(whole, tensors, work / "narrow")
        for name, (args, kwargs, _) in calls.items():
            sums[name] += first_of(shard.get_submodule(name)(*args, **kwargs))
    errors = {name: relative_error(sums[name], output) for name, (_, _, output) in calls.items()}
    assert all(error <= TOLERANCE for error in errors.values()), errors

    reshard(work / "ranks", work / "merged", 1)
    merged = tensors_of(work / "merged", 0)
    original = load_file(whole / "model.safetensors")
    assert merged.keys() == original.keys(), merged.keys() ^ original.keys()
    assert all(torch.equal(merged[name], original[name]) for name in original)
    return f"{len(calls)} blocks on {RANKS} ranks within {max(errors.values()):.0e}, and merged again"
