"""Quantizing and dequantizing tensors. The CPU and every GPU give the same bytes."""

from functools import cache, lru_cache

import torch

from shunt import _formats as formats
from shunt._formats import Quantized, Recipe, ScaleLayout
from shunt._jvm import JavaObject, java, translated
from shunt._launcher import Launcher, java_device, resolve_device
from shunt._tensors import java_dtype


def quantize(values: torch.Tensor, recipe: Recipe, scale_layout: ScaleLayout = "row_major") -> Quantized:
    """Quantizes BF16, FP16 or FP32 values, which get no gradient from it. A recipe's first use compiles it."""
    payload, scales = _quantize(values.detach(), *_fields(recipe), scale_layout)
    rows = formats.scale_shape(recipe, scale_layout, values.shape)[-2] if values.dim() > 1 else 1
    return Quantized(payload, formats.present_scales(scale_layout, scales, rows), scale_layout)


def dequantize(quantized: Quantized, recipe: Recipe, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    """Multiplies a payload by its scales in FP32, and rounds."""
    payload, scales, scale_layout = quantized
    values: torch.Tensor = _dequantize(payload.detach(), scales.detach(), *_fields(recipe), scale_layout, dtype)
    return values


def _fields(recipe: Recipe) -> tuple[str, int, int, float]:
    return recipe._rule, recipe._rows, recipe._columns, recipe._given_scale


@cache
def _launcher_on(device: torch.device) -> Launcher:
    return Launcher(resolve_device(device))


@lru_cache(maxsize=1024)
def _quantizer(launcher: Launcher, recipe: Recipe, dtype: torch.dtype) -> JavaObject:
    return launcher.wait(
        lambda: java.Quantizer.create(java_device(launcher.device), formats.java_recipe(recipe), java_dtype(dtype))
    )


@torch.library.custom_op("shunt::quantize", mutates_args=())
def _quantize(
    values: torch.Tensor, rule: str, rows: int, columns: int, given_scale: float, layout: str
) -> tuple[torch.Tensor, torch.Tensor]:
    launcher, values = _launcher_on(values.device), values.contiguous()
    quantizer = _quantizer(launcher, Recipe(rule, rows, columns, given_scale), values.dtype)
    payload, scales = _allocate_quantized(values, rule, rows, columns, given_scale, layout)
    with translated():
        result = java.Quantized(
            launcher.wrap(payload, "the payload"), launcher.wrap(scales, "scales"), formats.java_layout(layout)
        )
    launcher.enqueue(quantizer.quantize, launcher.wrap(values, "values"), result)
    return payload, scales


def _allocate_quantized(
    values: torch.Tensor, rule: str, rows: int, columns: int, given_scale: float, layout: str
) -> tuple[torch.Tensor, torch.Tensor]:
    recipe = Recipe(rule, rows, columns, given_scale)
    shape = formats.scale_shape(recipe, layout, values.shape)
    dtype = formats.payload_type(recipe)
    payload = values.new_empty((*values.shape[:-1], values.size(-1) // formats.values_per_element(dtype)), dtype=dtype)
    return payload, formats.allocate_scales(layout, formats.scale_type(recipe), shape, values)


@torch.library.custom_op("shunt::dequantize", mutates_args=())
def _dequantize(
    payload: torch.Tensor,
    scales: torch.Tensor,
    rule: str,
    rows: int,
    columns: int,
    given_scale: float,
    layout: str,
    dtype: torch.dtype,
) -> torch.Tensor:
    launcher, payload = _launcher_on(payload.device), payload.contiguous()
    scales = scales if layout.endswith("column_major") else scales.contiguous()
    quantizer = _quantizer(launcher, Recipe(rule, rows, columns, given_scale), dtype)
    values = _allocate_values(payload, dtype)
    with translated():
        source = java.Quantized(
            launcher.wrap(payload, "the payload"),
            formats.wrap_scales(launcher, scales, layout),
            formats.java_layout(layout),
        )
    launcher.enqueue(quantizer.dequantize, source, launcher.wrap(values, "values"))
    return values


def _allocate_values(payload: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    length = payload.size(-1) * formats.values_per_element(payload.dtype)
    return payload.new_empty((*payload.shape[:-1], length), dtype=dtype)


_quantize.register_fake(_allocate_quantized)
_dequantize.register_fake(lambda payload, *settings: _allocate_values(payload, settings[-1]))
