// Where an operation reads a row and its scales, and where it writes them. The host half is RowArguments.java.
#pragma once

#include "ep/shape.cuh"
#include "quant/scale_layout.cuh"

namespace shunt::ep {

// A caller's tensor of scales. Its rows come in groups, and its strides are in elements.
struct Scales {
    u8* base;
    u32 groupRows;
    u32 groupStride;
    u32 rowStride;
    u32 columnStride;
    u32 tiling;

    // The address of a row's first scale.
    template <typename S>
    SHUNT_INLINE u8* firstOf(u32 group, u32 row) const {
        const bool swizzled = S::kScaleBytes == 1 && tiling == quant::kSwizzled;
        return base + u64(group * groupStride + quant::rowOffset(swizzled, row, rowStride)) * S::kScaleBytes;
    }
};

constexpr u32 kMaxAddends = 2;

// Combine's last step, in an `Extended` kernel. Each of its tensors has the tokens' type, or is widened to FP32.
struct Epilogue {
    const u8* addends[kMaxAddends]; // null for none
    u32 widenedAddends;             // a bit for each
    u32 widenedOutput;
};

struct RowArguments {
    const u8* input;
    u8* output;
    u32 inputStride; // of dispatch's tokens, in bytes
    float givenScale;
    Scales inputScales;
    Scales outputScales;
    Epilogue epilogue;

    SHUNT_INLINE const u8* token(u32 index) const { return input + u64(index) * inputStride; }

    // Of a row of the output.
    template <typename S>
    SHUNT_INLINE u8* scalesOf(u32 slot) const {
        if constexpr (S::kScaled)
            return outputScales.firstOf<S>(slot / outputScales.groupRows, slot % outputScales.groupRows);
        return nullptr;
    }
};

template <typename S>
struct Source {
    const u8* row;    // null if only its scales are to move
    const u8* scales; // null for a token that is still to be quantized
    bool inInput;     // whose scales have the caller's layout

    static SHUNT_INLINE Source onWire(const u8* row) { return {row, row + S::kScalesOffset}; }

    static SHUNT_INLINE Source ofToken(const RowArguments& tensors, u32 token) {
        if constexpr (S::kForwards) return {tensors.token(token), tensors.inputScales.firstOf<S>(0, token), true};
        return {tensors.token(token)};
    }

    // A token of a peer whose input is zero-copy, and so dense. The peer's offer is then the window offset of its
    // scales, which are row-major.
    template <typename Step>
    static SHUNT_INLINE Source ofPeerInput(const Step& step, u32 peer, const u8* rows, u32 token) {
        const u8* row = rows + u64(token) * S::kInputBytes;
        if constexpr (S::kForwards) {
            return {row, step.resolve(peer, step.signals.offerOf(peer)) + u64(token) * S::kScales * S::kScaleBytes};
        }
        return {row};
    }
};

template <typename S>
struct Destination {
    bool exists = false; // not told by a null `row`; see ZeroingHazard.java
    u8* row = nullptr;
    u8* scales = nullptr;  // null if it does not want them
    bool inOutput = false; // this rank's own, whose scales have the caller's layout

    static SHUNT_INLINE Destination onWire(u8* row) { return {row != nullptr, row, row + S::kScalesOffset}; }

    // `output` may be a peer's only if there are no scales.
    static SHUNT_INLINE Destination ofSlot(const RowArguments& tensors, u8* output, u32 slot) {
        return {true, output + u64(slot) * S::kRowBytes, tensors.scalesOf<S>(slot), true};
    }

    SHUNT_INLINE Destination onlyIf(bool wanted) const { return {wanted, row, scales, inOutput}; }
};

} // namespace shunt::ep
