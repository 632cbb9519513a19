"""Recipes, and the shapes of their scales. Those are worked out here so that torch.compile keeps them symbolic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, TypeVar, get_args

import torch

from shunt._jvm import JavaObject, java
from shunt._launcher import Launcher
from shunt._tensors import wrap

ScaleLayout: TypeAlias = Literal["row_major", "column_major", "packed_column_major", "swizzled_128x4"]
Choice = TypeVar("Choice")

_WHOLE = 2**31 - 1
_STRIDE_BYTES = 16
_SCALE_TYPES = {"e8m0": torch.float8_e8m0fnu, "mxfp8": torch.float8_e8m0fnu, "nvfp4": torch.float8_e4m3fn}


def check_choice(name: str, value: Choice, choices: Sequence[object]) -> Choice:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}")
    return value


@dataclass(frozen=True)
class Recipe:
    """How values become a payload and scales. Make one with a static method. See docs/quantization.md."""

    _rule: str
    _rows: int
    _columns: int
    _given_scale: float = 0.0

    @staticmethod
    def fp8(
        block_rows: int | None = 1, block_columns: int | None = 128, scales: Literal["fp32", "round", "e8m0"] = "fp32"
    ) -> "Recipe":
        """A scale for each block, which None makes span its dimension. Round scales are powers of two, in FP32."""
        rows, columns = (_WHOLE if length is None else length for length in (block_rows, block_columns))
        if rows < 1 or columns < 1:
            raise ValueError(f"a block has at least one row and one column, but got {rows}x{columns}")
        return Recipe(check_choice("scales", scales, ("fp32", "round", "e8m0")), rows, columns)

    @staticmethod
    def mxfp8() -> "Recipe":
        return Recipe("mxfp8", 1, 32)

    @staticmethod
    def nvfp4(global_scale: float) -> "Recipe":
        return Recipe("nvfp4", 1, 16, float(global_scale))

    @staticmethod
    def fp8_per_token() -> "Recipe":
        return Recipe("per_token", 1, _WHOLE)

    @staticmethod
    def fp8_per_tensor(scale: float) -> "Recipe":
        return Recipe("per_tensor", 1, _WHOLE, float(scale))


class Quantized(NamedTuple):
    """A payload and its scales. Those are `[..., rows, columns]` in every layout, and have its strides or padding."""

    payload: torch.Tensor
    scales: torch.Tensor
    scale_layout: ScaleLayout = "row_major"


def java_recipe(recipe: Recipe) -> JavaObject:
    match recipe._rule:
        case "mxfp8":
            return java.Recipe.mxfp8()
        case "nvfp4":
            return java.Recipe.nvfp4(recipe._given_scale)
        case "per_token":
            return java.Recipe.fp8PerToken()
        case "per_tensor":
            return java.Recipe.fp8PerTensor(recipe._given_scale)
    blocks = java.Recipe.fp8(recipe._rows, recipe._columns)
    if recipe._rule == "fp32":
        return blocks
    return blocks.withRoundScales() if recipe._rule == "round" else blocks.withE8m0Scales()


def java_layout(layout: str) -> JavaObject:
    return java.ScaleLayout.valueOf(check_choice("scale_layout", layout, get_args(ScaleLayout)).upper())


def payload_type(recipe: Recipe) -> torch.dtype:
    return torch.float4_e2m1fn_x2 if recipe._rule == "nvfp4" else torch.float8_e4m3fn


def values_per_element(dtype: torch.dtype) -> int:
    return 2 if dtype == torch.float4_e2m1fn_x2 else 1


def scale_type(recipe: Recipe) -> torch.dtype:
    return _SCALE_TYPES.get(recipe._rule, torch.float32)


def scale_shape(recipe: Recipe, layout: str, shape: Sequence[int]) -> list[int]:
    """For values of this shape, were the scales row-major."""
    if len(shape) == 0:
        raise ValueError("a scalar has no blocks to quantize; give it a dimension")
    lengths = list(shape)
    lengths[-1] = ceil_div(lengths[-1], recipe._columns)
    if len(shape) > 1 and layout != "packed_column_major":  # which has scales for every row
        lengths[-2] = ceil_div(lengths[-2], recipe._rows)
    return lengths


def allocate_scales(layout: str, dtype: torch.dtype, shape: Sequence[int], like: torch.Tensor) -> torch.Tensor:
    """Their memory, shaped as Java sees it, for scales of this row-major shape."""
    if check_choice("scale_layout", layout, get_args(ScaleLayout)) == "row_major":
        return like.new_empty(shape, dtype=dtype)
    if len(shape) < 2:
        raise ValueError(f"{layout} scales need two dimensions, but their shape is {list(shape)}; use row_major")
    *matrices, rows, columns = shape
    if layout == "swizzled_128x4":
        # Dispatch leaves the padding of rows that it does not write.
        return like.new_zeros((*matrices, round_up(rows, 128), round_up(columns, 4)), dtype=torch.uint8).view(dtype)
    if layout == "packed_column_major":
        columns, dtype = ceil_div(columns, 4), torch.int32
    return like.new_empty((*matrices, columns, round_up(rows, _STRIDE_BYTES // dtype.itemsize)), dtype=dtype)


def present_scales(layout: str, memory: torch.Tensor, rows: int) -> torch.Tensor:
    """That memory, as GEMMs take it."""
    return memory[..., :rows].mT if layout.endswith("column_major") else memory


def is_column_major(scales: torch.Tensor) -> bool:
    """Whether Java can take them as they lie, with the whole of the last column's stride."""
    if scales.dim() < 2 or scales.numel() == 0:
        return False
    shape = _column_major_shape(scales)
    dense = torch.empty(shape, device="meta").mT
    end = (scales.storage_offset() + dense.numel()) * scales.itemsize
    return (
        all(
            length == 1 or own == its
            for length, own, its in zip(scales.shape, scales.stride(), dense.stride(), strict=True)
        )
        and shape[-1] >= scales.size(-2)
        and shape[-1] * scales.itemsize % _STRIDE_BYTES == 0
        and end <= scales.untyped_storage().nbytes()
    )


def wrap_scales(launcher: Launcher, scales: torch.Tensor, layout: str) -> JavaObject:
    """The reverse of `present_scales`."""
    if not layout.endswith("column_major"):
        return launcher.wrap(scales, "scales")
    launcher.check_device(scales, "scales")
    if scales.dim() < 2 or not (is_column_major(scales) or scales.numel() == 0):
        raise ValueError(
            f"{layout} scales have their columns a multiple of {_STRIDE_BYTES} bytes apart, but got"
            f" {list(scales.shape)} with strides {scales.stride()}; keep them as Shunt made them"
        )
    return wrap(scales.data_ptr(), scales.dtype, _column_major_shape(scales))


def _column_major_shape(scales: torch.Tensor) -> tuple[int, ...]:
    *matrices, rows, columns = scales.shape
    least = round_up(rows, _STRIDE_BYTES // scales.itemsize)
    return (*matrices, columns, scales.stride(-1) if columns > 1 and rows > 0 else least)


def ceil_div(value: int, divisor: int) -> int:
    return (value + divisor - 1) // divisor


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
