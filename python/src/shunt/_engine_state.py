"""An inference engine's parameters, as the targets of a trainer's tensors."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import partial
from typing import Any

import jpype
import torch

from shunt._formats import Quantized, Recipe
from shunt._jvm import JavaObject, java, translated
from shunt._state import Fused

# Their kernels read the weights as they were loaded.
_PLAIN_BACKENDS = {"TRITON", "BATCHED_TRITON", "DEEPGEMM", "BATCHED_DEEPGEMM"}
_REPACKING_FLAGS = ("use_marlin", "use_flashinfer_cutlass", "use_flashinfer_trtllm_moe")


def engine_state(
    model: torch.nn.Module,
    config: Any,
    shapes: Mapping[str, Sequence[int]],
    tp_rank: int = 0,
    tp_size: int = 1,
    *,
    rules: str | os.PathLike[str] | None = None,
) -> Mapping[str, object]:
    """The `target` of a refit, for a model whose parameters are fused, split and quantized as vLLM's and SGLang's are.

    Args:
        config: transformers' configuration of the model, or its dict.
        shapes: of the trainer's whole tensors, under transformers' names.
        rules: a file of checkpoint rules, for a family that is not known. See docs/checkpoints.md.
    """
    settings = config if isinstance(config, Mapping) else config.to_dict()
    with translated():
        lengths = java.HashMap({name: jpype.JArray(jpype.JLong)(list(shape)) for name, shape in shapes.items()})
        text = json.dumps(settings, default=str)
        layout = java.EngineLayout(text, os.fspath(rules or ""), lengths, tp_rank, tp_size)
    block = (settings.get("quantization_config") or {}).get("weight_block_size") or (128, 128)
    state = {}
    for name, parameter in model.named_parameters():
        path, _, own_name = name.rpartition(".")
        if name not in shapes and own_name.endswith(("_scale", "_scale_inv")):
            continue  # a weight's, which goes with it, or that of activations
        module = model.get_submodule(path)
        _check_read_as_loaded(name, module)
        value: torch.Tensor | Quantized = parameter.data
        if parameter.dtype == torch.float8_e4m3fn:
            value = Quantized(parameter.data, _block_scales(name, module, parameter, block))
        describe = partial(_describe, layout, name, parameter.shape, _experts_of(module))
        state[name] = Fused(value, describe, Recipe.fp8(*block))
    return state


def _describe(
    layout: JavaObject, name: str, shape: Sequence[int], experts: list[int], memory: JavaObject
) -> JavaObject:
    return layout.describe(memory, name, list(shape), experts)


def _check_read_as_loaded(name: str, module: torch.nn.Module) -> None:
    if ".kv_b_proj." in name:
        raise ValueError(f"engines derive other tensors from '{name}', which a refit in place would leave stale")
    method = getattr(module, "quant_method", None)
    repacking = [flag for flag in _REPACKING_FLAGS if getattr(method, flag, False)]
    for backend in (getattr(method, "unquantized_backend", None), getattr(method, "fp8_backend", None)):
        if isinstance(backend, Enum) and backend.name not in _PLAIN_BACKENDS:
            repacking.append(backend.name)
    if repacking:
        raise ValueError(
            f"a refit writes '{name}' as a checkpoint has it, but the engine has repacked it for {repacking[0]};"
            " choose its Triton kernels"
        )


def _block_scales(name: str, module: torch.nn.Module, payload: torch.Tensor, block: Sequence[int]) -> torch.Tensor:
    own_name = name.rpartition(".")[2]
    scales = getattr(module, f"{own_name}_scale_inv", getattr(module, f"{own_name}_scale", None))
    shape = [
        *payload.shape[:-2],
        *(math.ceil(size / each) for size, each in zip(payload.shape[-2:], block, strict=False)),
    ]
    if not isinstance(scales, torch.Tensor) or scales.dtype != torch.float32 or list(scales.shape) != shape:
        found = f"{scales.dtype} {list(scales.shape)}" if isinstance(scales, torch.Tensor) else "none"
        raise ValueError(
            f"'{name}' is FP8, so it needs FP32 scales {shape}, for blocks of {list(block)}, but has {found}"
        )
    return scales.data


def _experts_of(module: torch.nn.Module) -> list[int]:
    """In the order of its slots, if the module says: vLLM's has a map, and SGLang's a rank."""
    slots = getattr(module, "expert_map", None)
    if isinstance(slots, torch.Tensor):
        return [
            expert for _, expert in sorted((slot, expert) for expert, slot in enumerate(slots.tolist()) if slot >= 0)
        ]
    rank, count = getattr(module, "moe_ep_rank", None), getattr(module, "num_local_experts", 0)
    return [] if rank is None else list(range(rank * count, (rank + 1) * count))
