"""Lists the checksums of each of dispatch's formats as PyTorch makes it, for TorchBytes.java to compare with."""

import zlib
from collections.abc import Callable

import torch

ROWS, HIDDEN = 150, 640
E4M3 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])

Quantized = tuple[torch.Tensor, torch.Tensor]


def hashed(index: torch.Tensor) -> torch.Tensor:
    mixed = (index + 1) * 0x9E3779B1 & 0xFFFFFFFF
    return mixed ^ mixed >> 15


def tokens() -> torch.Tensor:
    index = torch.arange(ROWS * HIDDEN)
    exponent = 127 - 12 + (hashed(index // 16) & 15) - (hashed(index) >> 16 & 3)
    bits = hashed(index) & 0x807F | exponent << 7
    return bits.to(torch.int16).view(torch.bfloat16).float().view(ROWS, HIDDEN)


def e4m3(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(-448, 448).to(E4M3)


def divided(dividend: torch.Tensor, divisor: float) -> torch.Tensor:
    """By a tensor, since PyTorch may multiply by the reciprocal of a number."""
    return dividend / torch.full_like(dividend, divisor)


def powers_of_two(x: torch.Tensor, block: int) -> Quantized:
    blocks = x.view(ROWS, -1, block)
    exponent = (blocks.abs().amax(2, keepdim=True).clamp(min=1e-4).double() / 448).log2().ceil()
    return e4m3(blocks / exponent.exp2().float()), (exponent + 127).to(torch.uint8).squeeze(2)


def nvfp4(x: torch.Tensor, global_scale: float) -> Quantized:
    blocks = x.view(ROWS, -1, 16)
    scales = e4m3(divided(global_scale * blocks.abs().amax(2, keepdim=True), 6))
    scaled = torch.where(scales.float() > 0, blocks * global_scale / scales.float(), 0)
    distances = (scaled.abs().double().unsqueeze(3) - E2M1).abs()
    even_first = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7])
    codes = even_first[distances[..., even_first].argmin(3)] + 8 * scaled.signbit()
    return (codes[..., 0::2] + 16 * codes[..., 1::2]).to(torch.uint8), scales.view(torch.uint8).squeeze(2)


def per_token(x: torch.Tensor) -> Quantized:
    scales = divided(x.abs().amax(1, keepdim=True), 448).clamp(min=1 / (448 * 512))
    return e4m3(x / scales), scales


def whole_rows(x: torch.Tensor) -> Quantized:
    amax = x.abs().amax(1, keepdim=True).clamp(min=1e-4)
    return e4m3(x * (torch.full_like(amax, 448) / amax)), amax * torch.tensor(1 / 448)


def per_tensor(x: torch.Tensor, scale: float) -> Quantized:
    scales = torch.full((ROWS, 1), scale)
    return e4m3(x * scales.reciprocal()), scales


def padded(scales: torch.Tensor, rows: int) -> torch.Tensor:
    return torch.nn.functional.pad(scales, (0, -scales.shape[1] % 4, 0, -ROWS % rows))


def packed(scales: torch.Tensor) -> torch.Tensor:
    return padded(scales, 4).view(torch.int32).t()


def swizzled(scales: torch.Tensor) -> torch.Tensor:
    whole = padded(scales, 128)
    return whole.view(-1, 4, 32, whole.shape[1] // 4, 4).permute(0, 3, 2, 1, 4)


def checksum(tensor: torch.Tensor) -> str:
    return f"{zlib.crc32(tensor.contiguous().view(torch.uint8).numpy().tobytes()):x}"


def main() -> None:
    x = tokens()
    recipes = {
        "fp8 1x128 with E8M0 scales": powers_of_two(x, 128),
        "mxfp8": powers_of_two(x, 32),
        "nvfp4 with the global scale 37.5": nvfp4(x, 37.5),
        "fp8 per token": per_token(x),
        "fp8 1xall": whole_rows(x),
        "fp8 with the scale 0.023": per_tensor(x, 0.023),
    }
    tiled: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "PACKED_COLUMN_MAJOR": packed,
        "SWIZZLED_128X4": swizzled,
    }
    for recipe, (payload, scales) in recipes.items():
        layouts = tiled if scales.dtype == torch.uint8 else {"ROW_MAJOR": torch.clone}
        for layout, arrange in layouts.items():
            print(f"{recipe}, {layout}: {checksum(payload)} {checksum(arrange(scales))}")


if __name__ == "__main__":
    main()
