// Where dispatch reads a row and its scales, and where it writes them. The host half is RowArguments.java.
#pragma once

#include "ep/shape.cuh"

namespace shunt::ep {

// A caller's tensor of scales. Its rows come in groups, and its strides are in elements.
struct Scales {
    u8* base;
    u32 groupRows;
    u32 groupStride;
    u32 rowStride;
    u32 columnStride;

    SHUNT_INLINE u32 firstOf(u32 row) const { return row / groupRows * groupStride + row % groupRows * rowStride; }
};

struct RowArguments {
    const u8* input;
    u8* output;
    Scales inputScales;
    Scales outputScales;
};

template <typename S>
struct Source {
    const u8* row;
    const u8* scales; // null for a token that is still to be quantized
    u32 scaleStride;

    static SHUNT_INLINE Source onWire(const u8* row) { return {row, row + S::kScalesOffset, 1}; }

    static SHUNT_INLINE Source ofToken(const RowArguments& tensors, u32 token) {
        const u8* row = tensors.input + u64(token) * S::kInputBytes;
        if constexpr (S::kForwards) {
            const Scales& scales = tensors.inputScales;
            return {row, scales.base + u64(token) * scales.rowStride * S::kScaleBytes, scales.columnStride};
        }
        return {row};
    }

    // A token of a peer whose input is zero-copy. The peer's offer is then the window offset of its scales, which are
    // row-major.
    template <typename Step>
    static SHUNT_INLINE Source ofPeerInput(const Step& step, u32 peer, const u8* rows, u32 token) {
        const u8* row = rows + u64(token) * S::kInputBytes;
        if constexpr (S::kForwards) {
            return {row, step.resolve(peer, step.signals.offerOf(peer)) + u64(token) * S::kScales * S::kScaleBytes, 1};
        }
        return {row};
    }
};

template <typename S>
struct Destination {
    static constexpr u32 kOnWire = ~0u;
    bool exists = false; // not told by a null `row`; see ZeroingHazard.java
    u8* row = nullptr;
    u32 firstScale = kOnWire; // among the output's

    static SHUNT_INLINE Destination onWire(u8* row) { return {row != nullptr, row}; }

    // `output` may be a peer's only if there are no scales.
    static SHUNT_INLINE Destination ofSlot(const RowArguments& tensors, u8* output, u32 slot) {
        return {true, output + u64(slot) * S::kRowBytes, S::kScaled ? tensors.outputScales.firstOf(slot) : 0};
    }

    SHUNT_INLINE Destination onlyIf(bool wanted) const { return {wanted, row, firstScale}; }
};

} // namespace shunt::ep
