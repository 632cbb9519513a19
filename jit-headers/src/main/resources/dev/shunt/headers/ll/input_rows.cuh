// How the pieces of a source's tokens are shared out and read, a chunk of tokens at a time.
//
// Teams take pieces in turn across the grid. If a token's scale needs all of it, a block instead takes whole tokens,
// and measures them first.
#pragma once

#include "ep/row_amaxes.cuh"
#include "ll/piece.cuh"

namespace shunt::ll {

template <typename S>
struct InputRows {
    using E = Entry<S>;
    static constexpr u32 kPieces = InputPiece<S>::kPerRow;
    using Amaxes = u32[S::kMeasuresRows ? kMaxChunkTokens : 1];

    const Arguments& a;
    Amaxes& amaxes; // in shared memory, of the block's tokens

    // These three are for workers, with a barrier after the first and the last.
    SHUNT_INLINE void clear() const {
#pragma unroll 1
        for (u32 row = threadIdx.x; S::kMeasuresRows && row < kMaxChunkTokens; row += kWorkers) amaxes[row] = 0;
    }

    // Starts to read the first chunk, while its ids come.
    SHUNT_INLINE void prefetchFirst() const {
        if constexpr (S::kMeasuresRows) {
            if (threadIdx.x < rowsOf(tokensFrom(0)))
                prefetchToL2(a.tensors.token(tokenOf(threadIdx.x)), S::kInputBytes);
        } else if (firstItem() < a.batch * kPieces) {
            prefetch(0, firstItem());
        }
    }

    SHUNT_INLINE void measure(u32 first) const {
        if constexpr (S::kMeasuresRows) {
            measureRows<S>(amaxes, rowsOf(tokensFrom(first)),
                           [&](u32 row) { return a.tensors.token(first + tokenOf(row)); });
        }
    }

    // Of the chunk that starts there.
    SHUNT_INLINE u32 tokensFrom(u32 first) const {
        return min(a.batch - first, a.buckets.chunkTokens());
    }

    // An item is a piece of one of the rows that the grid, or else the block, shares out.
    static SHUNT_INLINE u32 firstItem() {
        return S::kMeasuresRows ? E::team() : Teams<S>::fromFirst();
    }
    static SHUNT_INLINE u32 itemStride() {
        return S::kMeasuresRows ? E::kTeams : Teams<S>::inGrid();
    }
    static SHUNT_INLINE u32 itemsOf(u32 tokens) {
        return E::hasTeam() ? rowsOf(tokens) * kPieces : 0;
    }
    // Counted from the start of the chunk.
    static SHUNT_INLINE u32 tokenOfItem(u32 item) {
        return tokenOf(item / kPieces);
    }

    // For a warp. It also starts to read the warp's next piece.
    SHUNT_INLINE InputPiece<S> read(u32 first, u32 item, u32 items) const {
        InputPiece<S> piece(item % kPieces);
        const auto token = Source<S>::ofToken(a.tensors, first + tokenOfItem(item));
        if constexpr (S::kMeasuresRows) {
            piece.load(a.tensors, token, __uint_as_float(amaxes[item / kPieces]));
        } else {
            piece.load(a.tensors, token);
            if (item + itemStride() < items) prefetch(first, item + itemStride());
        }
        return piece;
    }

private:
    static SHUNT_INLINE u32 rowsOf(u32 tokens) {
        return S::kMeasuresRows ? (tokens + gridDim.x - 1 - blockIdx.x) / gridDim.x : tokens;
    }

    static SHUNT_INLINE u32 tokenOf(u32 row) {
        return S::kMeasuresRows ? row * gridDim.x + blockIdx.x : row;
    }

    SHUNT_INLINE void prefetch(u32 first, u32 item) const {
        constexpr u32 kBytes = InputPiece<S>::kPieceBytes * (S::kInputBytes / S::kRowBytes);
        const u32 offset = item % kPieces * kBytes + laneIndex() * kLineBytes;
        if (laneIndex() * kLineBytes < kBytes && offset < S::kInputBytes)
            prefetchToL2(a.tensors.token(first + tokenOfItem(item)) + offset);
    }
};

} // namespace shunt::ll
