"""transformers loads a quantized folder, both dequantizing it and keeping FP8, and gets the model back."""

import json
from pathlib import Path
from unittest import mock

import torch
from safetensors import safe_open
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from common import load, relative_error, shunt

TOLERANCE = 0.06
SCALES = "_scale_inv"
VARIANTS = [[], ["--block", "1xall", "--exclude", r"\.experts\.|\.1\.self_attn"]]


def parameters_of(folder: Path, keeps_fp8: bool) -> dict[str, torch.Tensor]:
    """Of the loaded model, each multiplied by its scales."""
    if not keeps_fp8:
        return dict(load(folder, torch.bfloat16).state_dict())
    # With no GPU, that check would make it dequantize.
    with mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
        state = dict(load(folder, torch.bfloat16).state_dict())
    settings = json.loads((folder / "config.json").read_text()).get("quantization_config", {})
    assert count_scales(folder) == 0 or any(name.endswith(SCALES) for name in state), "it was dequantized"
    for name in [name for name in state if name + SCALES in state]:
        assert state[name].dtype == torch.float8_e4m3fn, name
        rows, columns = settings["weight_block_size"]
        scales = state.pop(name + SCALES).float().repeat_interleave(rows, -2).repeat_interleave(columns, -1)
        state[name] = state[name].float() * scales[..., : state[name].shape[-2], : state[name].shape[-1]]
    return state


def count_scales(folder: Path) -> int:
    with safe_open(folder / "model.safetensors", "pt") as file:
        return sum(name.endswith(SCALES) for name in file.keys())  # noqa: SIM118, since it is no mapping


def worst_error(actual: dict[str, torch.Tensor], expected: dict[str, torch.Tensor]) -> float:
    assert actual.keys() == expected.keys(), actual.keys() ^ expected.keys()
    error, name = max((relative_error(actual[name], expected[name]), name) for name in expected)
    assert all(tensor.isfinite().all() for tensor in actual.values())
    assert error <= TOLERANCE, (name, error)
    return error


def check(whole: Path, work: Path) -> str:
    expected = parameters_of(whole, keeps_fp8=False)
    errors = []
    for index, flags in enumerate(VARIANTS):
        folder = work / f"fp8-{index}"
        shunt("quantize", whole, folder, "--recipe", "fp8", *flags)
        errors += [worst_error(parameters_of(folder, keeps_fp8), expected) for keeps_fp8 in (False, True)]
    shunt("dequantize", work / "fp8-0", work / "restored")
    errors.append(worst_error(parameters_of(work / "restored", keeps_fp8=False), expected))

    weights = count_scales(work / "fp8-0")
    assert weights > 0 or "wte.weight" in "".join(expected), "only GPT-2 has no linear layer but its head"
    return f"{weights} weights in FP8, within {max(errors):.1%}"
