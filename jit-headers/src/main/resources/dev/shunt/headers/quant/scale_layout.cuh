// Where a scale lies in a matrix of them, in elements. The host half is ScaleShapes.java.
#pragma once

#include "core/types.cuh"

namespace shunt::quant {

// In the two tiled layouts a scale is a byte, each four of a row are a word, and the column stride is between words.
enum Tiling : u32 { kUntiled, kPacked, kSwizzled };

constexpr u32 kScalesPerWord = 4;

template <typename Index>
SHUNT_INLINE Index rowOffset(bool swizzled, u32 row, Index rowStride) {
    return swizzled ? row / 128 * 128 * rowStride + row % 32 * 16 + row / 32 % 4 * 4 : row * rowStride;
}

template <typename Index>
SHUNT_INLINE Index columnOffset(bool tiled, u32 column, Index columnStride) {
    return tiled ? column / kScalesPerWord * columnStride + column % kScalesPerWord : column * columnStride;
}

} // namespace shunt::quant
