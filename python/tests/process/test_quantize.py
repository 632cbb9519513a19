import pytest
import torch

import shunt
from reference import assert_close, assert_same, to_fp8
from shunt import Recipe

CASES = [
    (Recipe.fp8(), "row_major", (2, 5, 3)),
    (Recipe.fp8(4, None, "round"), "column_major", (2, 2, 1)),
    (Recipe.fp8(128, 128, "e8m0"), "packed_column_major", (2, 5, 1)),
    (Recipe.mxfp8(), "swizzled_128x4", (2, 128, 12)),
    (Recipe.nvfp4(500), "swizzled_128x4", (2, 128, 20)),
    (Recipe.fp8_per_token(), "column_major", (2, 5, 1)),
    (Recipe.fp8_per_tensor(0.02), "row_major", (2, 5, 1)),
]


def values(device, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).bfloat16().to(device)


@pytest.mark.parametrize("layout", ["row_major", "column_major"])
@pytest.mark.parametrize("rows", [0, 1, 7])
def test_bytes_are_pytorchs(device, layout, rows):
    x = values(device, 256, rows).T
    quantized = shunt.quantize(x, Recipe.fp8(), layout)
    for actual, expected in zip(quantized[:2], to_fp8(x.cpu()), strict=True):
        assert_same(actual, expected)
    assert_close(shunt.dequantize(quantized, Recipe.fp8()), x.cpu(), 1 / 16)


@pytest.mark.parametrize(("recipe", "layout", "scale_shape"), CASES, ids=str)
def test_round_trip_is_close_and_the_same_when_compiled(device, recipe, layout, scale_shape):
    def round_trip(x):
        quantized = shunt.quantize(x, recipe, layout)
        return shunt.dequantize(quantized, recipe), quantized.scales

    x = values(device, 2, 5, 320)
    back, scales = round_trip(x)
    assert scales.shape == scale_shape
    assert_close(back, x.cpu(), 1 / 5 if recipe == Recipe.nvfp4(500) else 1 / 16)
    torch.compiler.reset()
    assert_same(torch.compile(round_trip, fullgraph=True, backend="aot_eager")(x)[0], back)


def test_mistakes_have_shunts_message(device):
    with pytest.raises(ValueError, match="BF16, FP16 or FP32"):
        shunt.quantize(torch.ones(4, 4, dtype=torch.int32, device=device), Recipe.mxfp8())
    with pytest.raises(ValueError, match="for scales of one byte"):
        shunt.quantize(values(device, 4, 128), Recipe.fp8(), "packed_column_major")
    with pytest.raises(ValueError, match="scale_layout must be one of 'row_major'"):
        shunt.quantize(values(device, 4, 128), Recipe.fp8(), "transposed")
    with pytest.raises(ValueError, match="a given scale must be from"):
        shunt.quantize(values(device, 4, 128), Recipe.nvfp4(0))
