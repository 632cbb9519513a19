// What the kernels that quantize and dequantize whole tensors share. The host half is Matrices.java.
#pragma once

#include "core/ordering.cuh"
#include "quant/formats.cuh"
#include "quant/scale_layout.cuh"

namespace shunt::quant {

constexpr u32 kThreads = 256;

// A stack of row-major matrices. The strides of their scales are in elements.
struct Matrices {
    u8* values;
    u8* payload;
    u8* scales;
    u64 matrixStride;
    u64 rowStride;
    u64 columnStride;
    u32 count;
    u32 rows;
    u32 columns;
    u32 tiling;
    float givenScale;

    SHUNT_INLINE u64 indexOf(u32 matrix, u32 row, u32 column) const {
        return (u64(matrix) * rows + row) * columns + column;
    }

    template <typename Payload>
    SHUNT_INLINE u8* payloadAt(u64 index) const {
        return payload + index / (8 / Payload::kBits);
    }

    // The scale of an element's block. Tiled layouts have one for each row, however tall the blocks are.
    template <typename R>
    SHUNT_INLINE u8* scaleOf(u32 matrix, u32 row, u32 column) const {
        const bool tiled = isTiled<R>();
        const u64 index = matrix * matrixStride +
                          rowOffset(tiled && tiling == kSwizzled, tiled ? row : row / R::kRows, rowStride) +
                          columnOffset(tiled, column / R::kColumns, columnStride);
        return scales + index * R::kScaleBytes;
    }

    // For the block whose first element this is.
    template <typename R>
    SHUNT_INLINE void storeScale(u32 matrix, u32 top, u32 left, u32 stored) const {
        const u32 copies = R::kRows > 1 && isTiled<R>() ? min(R::kRows, rows - top) : 1;
#pragma unroll 1
        for (u32 i = 0; i < copies; ++i) Vector<R::kScaleBytes>{stored}.store(scaleOf<R>(matrix, top + i, left));
    }

    template <typename R>
    SHUNT_INLINE bool isTiled() const {
        return R::kScaleBytes == 1 && tiling != kUntiled;
    }

    SHUNT_INLINE bool isAligned() const {
        return columns % kOctet == 0 && u64(values) % 16 == 0 && u64(payload) % 8 == 0;
    }
};

// A thread block's rectangle of a matrix. Each thread has an octet of each of `kPasses` consecutive rows.
template <u32 kAcrossValue, u32 kPassesValue>
struct Patch {
    static constexpr u32 kAcross = kAcrossValue;
    static constexpr u32 kPasses = kPassesValue;
    static constexpr u32 kRows = kThreads / kAcross * kPasses;
    static constexpr u32 kColumns = kAcross * kOctet;

    // Of this thread's first element.
    u32 matrix;
    u32 row;
    u32 column;

    SHUNT_INLINE explicit Patch(const Matrices& m) {
        const u32 across = ceilDiv(m.columns, kColumns);
        const u32 down = ceilDiv(m.rows, kRows);
        matrix = blockIdx.x / across / down;
        row = blockIdx.x / across % down * kRows + threadIdx.x / kAcross * kPasses;
        column = blockIdx.x % across * kColumns + threadIdx.x % kAcross * kOctet;
    }

    // How many elements a row of this thread's has left, from its column.
    SHUNT_INLINE int count(const Matrices& m, u32 pass) const { return row + pass < m.rows ? m.columns - column : 0; }

    SHUNT_INLINE u64 index(const Matrices& m, u32 pass) const {
        return m.indexOf(matrix, row, column) + u64(pass) * m.columns;
    }
};

using WidePatch = Patch<32, 4>;
using SquarePatch = Patch<16, 8>;

} // namespace shunt::quant
