// How rows are divided among blocks.
#pragma once

#include "core/prefetch.cuh"
#include "ep/shape.cuh"

namespace shunt::ep {

// Rows [first, end), less the bytes at each end that belong to the neighbouring blocks.
template <typename S>
struct Span {
    u32 first;
    u32 end;
    u32 headBytes;
    u32 tailBytes;

    // Cutting inside rows keeps every SM busy when there are only a few.
    static constexpr u32 kPieceBytes = S::kPieceBytes;
    static constexpr u32 kRowPieces = ceilDiv(S::kRowBytes, kPieceBytes);

    // This block's even part of `rows`.
    static SHUNT_INLINE Span ofBlock(u32 rows) {
        const u32 pieces = rows * kRowPieces;
        const u32 each = ceilDiv(pieces, gridDim.x);
        const u32 from = min(pieces, blockIdx.x * each);
        const u32 to = min(pieces, from + each);
        const u32 cut = to % kRowPieces * kPieceBytes;
        return {from / kRowPieces, ceilDiv(to, kRowPieces), from % kRowPieces * kPieceBytes,
                cut == 0 ? 0 : S::kRowBytes - cut};
    }

    SHUNT_INLINE Span tileAt(u32 row, u32 limit = ~0u) const {
        const u32 tileEnd = min(min(end, limit), row + S::kTileRows);
        return {row, tileEnd, row == first ? headBytes : 0, tileEnd == end ? tailBytes : 0};
    }

    SHUNT_INLINE u32 rows() const { return end - first; }

    // Where the span ends, if its rows are taken as laid end to end. It begins at `headBytes`.
    SHUNT_INLINE u32 endByte() const { return rows() * S::kRowBytes - tailBytes; }

    // The same in elements, for rows that are padded to `kPitch` of them.
    template <u32 kPitch, u32 kElementBits = S::kUnitBytes * 8>
    SHUNT_INLINE u32 endElement() const {
        return rows() * kPitch - (tailBytes == 0 ? 0 : kPitch - (S::kRowBytes - tailBytes) * 8 / kElementBits);
    }
};

// For the signalling warp, while the workers find out where rows go: the start of a span of the caller's input.
template <typename S>
SHUNT_INLINE void prefetchInput(const u8* input, const Span<S>& span, u32 mostBytes) {
    constexpr u32 kWidening = S::kInputBytes / S::kRowBytes;
    const u32 bytes = (span.tileAt(span.first).endByte() - span.headBytes) * kWidening;
    const u8* first = input + u64(span.first) * S::kInputBytes + span.headBytes * kWidening;
    if (laneIndex() == 0) prefetchToL2(first, min(bytes, mostBytes));
    __syncwarp();
}

} // namespace shunt::ep
