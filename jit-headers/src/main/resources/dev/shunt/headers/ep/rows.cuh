// What a kernel's rows are. The host half is RowFormat.java.
//
// In staging and on the network a row is "on the wire": | payload | scales | factor |, each padded to 16 bytes if
// there is more than the first.
#pragma once

#include "core/prefetch.cuh"
#include "quant/codecs.cuh"

namespace shunt::ep {

// Moved bit for bit. The other formats hide the members that differ.
template <u32 kUnitBytesValue, u32 kBytes>
struct RawRows {
    static constexpr u32 kUnitBytes = kUnitBytesValue; // to which the output is always aligned
    static constexpr u32 kInputBytes = kBytes;
    static constexpr u32 kRowBytes = kBytes; // of the output
    static constexpr u32 kWireBytes = kBytes;

    // Blocks of threads may part a row at multiples of this.
    static constexpr u32 kPieceBytes = 512;

    // The widest access that divides a row. Buffers that lack `kAlignment` are moved an element at a time.
    static constexpr u32 kVectorBytes = kBytes % 16 == 0 ? 16 : kBytes & (0u - kBytes);
    static constexpr u32 kAlignment = kVectorBytes;

    static constexpr bool kForwards = false;
    static constexpr bool kQuantizes = false;
    static constexpr bool kCompresses = false;
    static constexpr bool kMeasuresRows = false; // whether no part of a row can be quantized before all of it is read
    static constexpr u32 kScalesOffset = 0;
};

template <typename ElementType, u32 kHiddenValue>
struct PlainRows : RawRows<ElementType::kBytes, kHiddenValue * ElementType::kBytes> {
    using Element = ElementType;
    static constexpr u32 kHidden = kHiddenValue;
};

// Dispatch of the caller's payload and scales.
template <u32 kUnit, u32 kBytes, u32 kScaleBytesValue, u32 kScalesValue>
struct ForwardedRows : RawRows<kUnit, kBytes> {
    static constexpr bool kForwards = true;
    static constexpr u32 kScaleBytes = kScaleBytesValue;
    static constexpr u32 kScales = kScalesValue;
    static constexpr u32 kScalesOffset = roundUp(kBytes, 16);
    static constexpr u32 kWireBytes = kScalesOffset + roundUp(kScales * kScaleBytes, 16);

    // A scale goes with the payload's byte at its index times this.
    static constexpr u32 kScaleSpacing = 0;
};

// Dispatch that quantizes.
template <typename ElementType, u32 kHiddenValue, typename BlocksType>
struct QuantizedRows : ForwardedRows<1, kHiddenValue * BlocksType::Payload::kBits / 8, BlocksType::kScaleBytes,
                                     ceilDiv(kHiddenValue, BlocksType::kColumns)> {
    using Element = ElementType;
    using Blocks = BlocksType;
    using Payload = typename Blocks::Payload;
    static constexpr u32 kHidden = kHiddenValue;
    static constexpr bool kForwards = false;
    static constexpr bool kQuantizes = true;
    static constexpr bool kScalesRows = Blocks::kColumns == quant::kWhole;
    static constexpr bool kMeasuresRows = kScalesRows && Blocks::kNeedsAmax;
    static constexpr u32 kInputBytes = kHidden * Element::kBytes;
    static constexpr u32 kAlignment = kHidden % kOctet == 0 ? 16 : kHidden & (0u - kHidden);
    static constexpr u32 kScaleSpacing = kScalesRows ? 0 : Blocks::kColumns * Payload::kBits / 8;

    // Of the block that this lane's octet is in. The whole warp must call it.
    static SHUNT_INLINE auto scaleFor(const Octet<Element>& octet, float rowAmax, float given) {
        constexpr u32 kLanes = kScalesRows ? 1 : Blocks::kColumns / kOctet;
        return Blocks::scaleFor(kScalesRows ? rowAmax : quant::amaxAcross<kLanes>(quant::amaxOf(octet)), given);
    }
};

// Combine that compresses its partial sums.
template <typename Element, u32 kHidden, typename CodecType>
struct CompressedRows : PlainRows<Element, kHidden> {
    using Codec = CodecType;
    static constexpr bool kCompresses = true;
    static constexpr u32 kPieceOctets = Element::kBytes == 2 ? 2 : 1; // of each lane
    static constexpr u32 kPieceColumns = kWarpSize * kPieceOctets * kOctet;
    static constexpr u32 kPieceBytes = kPieceColumns * Element::kBytes;
    static constexpr u32 kScalesOffset = roundUp(ceilDiv(kHidden * Codec::Payload::kBits, 8), 16);
    static constexpr u32 kFactorOffset =
        kScalesOffset + roundUp(ceilDiv(kHidden, Codec::kBlock) * Codec::kScaleBytes, 16);
    static constexpr u32 kWireBytes = kFactorOffset + (Codec::kHasFactor ? 16 : 0);
};

// From one row to the next in staging: whole cache lines, where that adds little to a row that has scales.
template <typename Format>
constexpr u32 kStagedBytes = Format::kWireBytes != Format::kRowBytes&& Format::kWireBytes >= 16 * kLineBytes
                                 ? roundUp(Format::kWireBytes, kLineBytes)
                                 : Format::kWireBytes;

} // namespace shunt::ep
