// A reduce whose partial sums, and sums of nodes, are compressed. One that never travels is encoded and decoded all the
// same, so that a token's result does not depend on its source rank, or on zero-copy.
//
// Warps take whole pieces of rows in turn, and rows are prefetched to L2, which leaves the registers to the arithmetic.
#pragma once

#include "ep/piece_sum.cuh"
#include "ep/reduce.cuh"

namespace shunt::ep {

// Lives in shared memory: workers describe the rows, synchronize, and then all call `run`.
template <typename S>
struct CompressingReduce : Terms<S> {
    SHUNT_INLINE void run(Rows rows, const Span<S>& tile, bool aligned, const RowArguments& tensors) {
        const u32 begin = tile.headBytes / S::Element::kBytes;
        const u32 end = tile.template endElement<kPitch>();
        const bool holds = kHoldsRows && rows == Rows::kPartials && aligned;
        prefetchFirst(tile, holds ? kHeldRowsAhead : kRowsAhead);
        if (threadIdx.x == 0) tileBegin = begin, tileEnd = end;
        if constexpr (S::Codec::kHasFactor) {
            if (threadIdx.x < S::kTileRows * S::kTopK) partialAmaxes[threadIdx.x] = 0;
            if (threadIdx.x < S::kTileRows) sumAmaxes[threadIdx.x] = 0;
#pragma unroll
            for (u32 piece = threadIdx.x; kHoldsRows && piece < S::kTileRows * kPieces; piece += kWorkers)
                pieceAmaxes[piece] = kUnmeasured;
            syncWorkers();
            if constexpr (kHoldsRows) {
                if (holds) return sendHeldPartials();
            }
            runWithAmaxes(rows, rows != Rows::kPartials && (!S::kHasRoom || makesPartials(uniform(tile.rows()))),
                          aligned, tensors);
        } else {
            runPass({rows, kOutput, begin, end}, aligned, tensors);
        }
    }

    // It may come before the partial sums are known to be there.
    SHUNT_INLINE void prefetchFirst(const Span<S>& tile, u32 rows = kRowsAhead) const {
#pragma unroll 1
        for (u32 row = warpIndex(); row < min(tile.rows(), rows); row += kWorkerWarps) this->prefetch(row);
    }

private:
    // Rows are taken as padded to whole pieces, and laid end to end.
    static constexpr u32 kPitch = roundUp(S::kHidden, S::kPieceColumns);

    // Further measures worse, except that a codec with a factor makes several passes over as many rows.
    static constexpr u32 kRowsAhead =
        lesserOf(ceilDiv((S::Codec::kHasFactor ? 56 : 14) * 1024, S::kRowBytes), S::kTileRows);
    static constexpr u32 kHeldRowsAhead = ceilDiv(kRowsAhead, 2);

    // Whether the workers' registers can hold a row, while they make the next.
    static constexpr u32 kPieces = kPitch / S::kPieceColumns;
    static constexpr bool kHoldsRows =
        S::Codec::kHasFactor && S::kHasRoom && S::kHidden % kOctet == 0 && kPieces <= kWorkerWarps + 1;
    static constexpr u32 kUnmeasured = ~0u;

    // As many as there are registers for.
    static constexpr bool kRoomy = S::kHasRoom && __CUDA_ARCH__ == 900 && !S::kExtended;
    static constexpr u32 kCompressedInFlight = lesserOf(S::kTopK, kRoomy ? 6 : __CUDA_ARCH__ >= 900 ? 4 : 3);

    enum Result : u32 { kPartialAmaxes, kSumAmaxes, kOutput, kResults };

    struct Pass {
        Rows rows;
        Result result;
        u32 begin;
        u32 end;
    };

    // For a codec with a factor for each row.
    u32 partialAmaxes[S::kTileRows * S::kTopK]; // by the partial sum's last term
    u32 sumAmaxes[S::kTileRows];
    volatile u32 pieceAmaxes[kHoldsRows ? S::kTileRows * kPieces : 1];
    u32 tileBegin; // kept here, since a pass takes every register
    u32 tileEnd;

    // Makes each partial sum only once. A piece waits in registers while its warp makes the next, and so warps wait for
    // one another only if one falls a whole piece behind.
    SHUNT_INLINE void sendHeldPartials() {
        using Sum = PieceSum<S, S::kPieceOctets, true>;
        constexpr u32 kStride = kWorkerWarps * Sum::kColumns;
        const u32 begin = uniform(tileBegin), end = uniform(tileEnd);
        typename Sum::Rounded held = {}, made = {};
#pragma unroll 1
        for (u32 at = warpIndex() * Sum::kColumns; at < end + kStride; at += kStride, held = made) {
            // An amax is of the whole row, even if another block sends part of it.
            if (at < roundUp(end, kPitch)) {
                prefetchAhead(at, end, kHeldRowsAhead);
                Sum sum(at % kPitch);
                const Term* term = this->terms + at / kPitch * S::kTopK;
                sum.template weigh<S::Element::kBytes == 2>(term);
                made = sum.rounded();
                pieceAmaxes[at / Sum::kColumns] = made.amaxOfPiece();
            }
            if (at < begin + kStride) continue;
            const u32 row = (at - kStride) / kPitch;
            Sum((at - kStride) % kPitch).send(held, this->to[row], awaitAmax(row));
        }
    }

    SHUNT_INLINE u32 awaitAmax(u32 row) const {
        while (true) {
            const u32 amax = __reduce_max_sync(kWholeWarp, pieceAmaxes[row * kPieces + min(laneIndex(), kPieces - 1)]);
            if (amax != kUnmeasured) return amax;
        }
    }

    // By the warp that starts a row.
    SHUNT_INLINE void prefetchAhead(u32 at, u32 end, u32 rows) const {
        if (at % kPitch == 0 && at + rows * kPitch < end) this->prefetch(at / kPitch + rows);
    }

    // For all workers: whether any of the partial sums is still to be made.
    SHUNT_INLINE bool makesPartials(u32 rows) const {
        bool makes = false;
#pragma unroll 1
        for (u32 row = warpIndex(); row < rows; row += kWorkerWarps)
            this->forEachTerm(row, [&](const Term& term) { makes |= term.flags & Term::kEndsPartial; });
        return anyWorker(makes);
    }

    SHUNT_INLINE void runWithAmaxes(Rows rows, bool hasPartials, bool aligned, const RowArguments& tensors) {
#pragma unroll 1
        for (u32 turn = 0;; ++turn) {
            const Result result = Result(turn % kResults);
            if (result == kPartialAmaxes ? !hasPartials : result == kSumAmaxes && rows == Rows::kTokens) continue;
            const u32 from = turn / kResults * kRowsAhead * kPitch;
            if (from >= tileEnd) return;

            // An amax is of the whole row, even if another block writes part of it.
            const bool measures = result != kOutput;
            const u32 end = min(from + kRowsAhead * kPitch, measures ? roundUp(tileEnd, kPitch) : tileEnd);
            runPass({rows, result, measures ? from : max(from, tileBegin), end}, aligned, tensors);
            if (measures) syncWorkers();
        }
    }

    SHUNT_INLINE void runPass(const Pass& pass, bool aligned, const RowArguments& tensors) {
        if (!aligned || S::kHidden % kOctet != 0) {
            runPass<1, false>(pass, tensors);
        } else if (__CUDA_ARCH__ < 900 && (S::Codec::kHasFactor || pass.rows != Rows::kPartials)) { // few registers
            runPass<1, true>(pass, tensors);
        } else {
            runPass<S::kPieceOctets, true>(pass, tensors);
        }
    }

    template <u32 kOctets, bool kAligned>
    SHUNT_INLINE void runPass(const Pass& pass, const RowArguments& tensors) {
        using Sum = PieceSum<S, kOctets, kAligned>;
        constexpr bool kInPairs = kAligned && S::Element::kBytes == 2;
#pragma unroll 1
        for (u32 at = pass.begin + warpIndex() * Sum::kColumns; at < pass.end; at += kWorkerWarps * Sum::kColumns) {
            const u32 row = at / kPitch;
            if (pass.result == kOutput) prefetchAhead(at, S::Codec::kHasFactor ? tileEnd : pass.end, kRowsAhead);

            // Add the terms.
            Sum sum(at % kPitch);
            const Term* term = this->terms + row * S::kTopK;
            if (pass.rows == Rows::kPartials) {
                sum.template weigh<kInPairs>(term);
            } else {
                addPartials<kAligned ? kCompressedInFlight : 1>(sum, term, pass.result == kPartialAmaxes);
            }

            // Measure the sum, or write it.
            if (pass.result == kSumAmaxes) sum.rounded().raise(sumAmaxes[row]);
            if (pass.result != kOutput) continue;
            pass.rows == Rows::kTokens ? sum.storeToken(this->to[row], tensors)
                                       : sum.send(sum.rounded(), this->to[row], sumAmaxes[row]);
        }
    }

    // With `measures` it adds nothing, and raises the amaxes of the partial sums that are made here.
    template <u32 kTogether, typename Sum>
    SHUNT_INLINE void addPartials(Sum& sum, const Term* term, bool measures) {
        sum.clear();
#pragma unroll 1
        for (u32 flags = term->flags & Term::kAbsent ? Term::kEndsRow : 0; !(flags & Term::kEndsRow);) {
            if (term->flags & Term::kWholePartial) {
                flags = measures ? term++->flags : sum.template addCompressed<kTogether>(term);
                continue;
            }
            Sum partial = sum;
            flags = partial.template weigh<false>(term);
            u32& amax = partialAmaxes[term - 1 - this->terms];
            measures ? partial.rounded().raise(amax) : sum.addAsSent(partial.rounded(), amax);
        }
    }
};

template <typename S>
using ReduceFor = Conditional<S::kCompresses, CompressingReduce<S>, Reduce<S>>;

} // namespace shunt::ep
