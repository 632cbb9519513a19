// A reduce whose partial sums, and sums of nodes, are compressed. One that never travels is encoded and decoded all the
// same, so that a token's result does not depend on its source rank, or on zero-copy.
//
// Its instructions limit it, more than memory does. So warps take whole pieces of rows in turn, and rows are prefetched
// to L2, which leaves the registers to the arithmetic.
#pragma once

#include "ep/piece_sum.cuh"
#include "ep/reduce.cuh"

namespace shunt::ep {

// Lives in shared memory: workers describe the rows, synchronize, and then all call `run`.
template <typename S>
struct CompressingReduce : Terms<S> {
    // For a codec with a factor for each row.
    u32 partialAmaxes[S::kTileRows * S::kTopK]; // by the partial sum's last term
    u32 sumAmaxes[S::kTileRows];
    u32 tileBegin; // kept here, since a pass takes every register
    u32 tileEnd;

    SHUNT_INLINE void run(Rows rows, const Span<S>& tile, bool aligned, const RowArguments& tensors) {
        const u32 begin = tile.headBytes / S::Element::kBytes;
        const u32 end = tile.template endElement<kPitch>();
#pragma unroll 1
        for (u32 row = warpIndex(); row < min(tile.rows(), kRowsAhead); row += kWorkerWarps) this->prefetch(row);
        if (threadIdx.x == 0) tileBegin = begin, tileEnd = end;
        if constexpr (S::Codec::kHasFactor) {
            if (threadIdx.x < S::kTileRows * S::kTopK) partialAmaxes[threadIdx.x] = 0;
            if (threadIdx.x < S::kTileRows) sumAmaxes[threadIdx.x] = 0;
            syncWorkers();
            if constexpr (kHeldRows > 0) {
                if (rows == Rows::kPartials && aligned) return sendHeldPartials();
            }
            runWithAmaxes(rows, rows != Rows::kPartials && (!S::kHasRoom || makesPartials(uniform(tile.rows()))),
                          aligned, tensors);
        } else {
            runPass({rows, kOutput, begin, end}, aligned, tensors);
        }
        if (S::kDiscardsPartials && rows == Rows::kTokens) discardStaged();
    }

private:
    // Rows are taken as padded to whole pieces, and laid end to end.
    static constexpr u32 kPitch = roundUp(S::kHidden, S::kPieceColumns);

    // Few enough that L2 keeps every block's, between a prefetch and the passes that read them.
    static constexpr u32 kRowsAhead =
        lesserOf(ceilDiv((S::Codec::kHasFactor ? 56 : 28) * 1024, S::kRowBytes), S::kTileRows);

    // How many rows the workers' registers can hold, at this many pieces a warp.
    static constexpr u32 kHeldPieces = 2;
    static constexpr u32 kHeldRows =
        S::kHasRoom && S::kHidden % kOctet == 0 ? kHeldPieces * kWorkerWarps * S::kPieceColumns / kPitch : 0;

    enum Result : u32 { kPartialAmaxes, kSumAmaxes, kOutput, kResults };

    struct Pass {
        Rows rows;
        Result result;
        u32 begin;
        u32 end;
    };

    // The lines of staging that only this tile has read.
    SHUNT_INLINE void discardStaged() const {
        syncWorkers();
        const u32 begin = uniform(tileBegin), end = uniform(tileEnd);
#pragma unroll 1
        for (u32 row = warpIndex(); row * kPitch < end; row += kWorkerWarps) {
            const auto byteAt = [&](u32 at) {
                return min(at - row * kPitch, S::kHidden) * S::Codec::Payload::kBits / 8;
            };
            const u32 first = byteAt(max(begin, row * kPitch)), last = byteAt(end);
#pragma unroll 1
            for (const Term* term = this->terms + row * S::kTopK;; ++term) {
                const u32 skipped = (0u - u32(u64(term->row) + first)) % kLineBytes;
#pragma unroll 1
                for (u32 at = first + skipped + laneIndex() * kLineBytes;
                     (term->flags & Term::kStaged) && at + kLineBytes <= last; at += kWarpSize * kLineBytes)
                    discardLine(term->row + at);
                __syncwarp();
                if (term->flags & Term::kEndsRow) break;
            }
        }
    }

    // Makes each partial sum only once: its pieces wait in registers until the row's amax is known.
    SHUNT_INLINE void sendHeldPartials() {
        using Sum = PieceSum<S, S::kPieceOctets, true>;
        const u32 begin = uniform(tileBegin), end = uniform(tileEnd);
#pragma unroll 1
        for (u32 from = 0; from < end; from += kHeldRows * kPitch) {
            const u32 first = from + warpIndex() * Sum::kColumns;
            const u32 measured = min(from + kHeldRows * kPitch, roundUp(end, kPitch));
            typename Sum::Rounded held[kHeldPieces];
#pragma unroll
            for (u32 i = 0; i < kHeldPieces; ++i) {
                const u32 at = first + i * kWorkerWarps * Sum::kColumns, row = at / kPitch;
                if (at >= measured) break;
                if (at % kPitch == 0 && at + kRowsAhead * kPitch < end) this->prefetch(row + kRowsAhead);
                Sum sum = {at % kPitch + laneIndex() * kOctet};
                const Term* term = this->terms + row * S::kTopK;
                sum.template addWeighted<S::Element::kBytes == 2 ? 2 : 1>(term);
                held[i] = sum.rounded();
                held[i].raise(sumAmaxes[row]);
            }
            syncWorkers();
#pragma unroll
            for (u32 i = 0; i < kHeldPieces; ++i) {
                const u32 at = first + i * kWorkerWarps * Sum::kColumns, row = at / kPitch;
                if (at >= begin && at < min(measured, end))
                    Sum{at % kPitch + laneIndex() * kOctet}.send(held[i], this->to[row], sumAmaxes[row]);
            }
        }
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
        } else if (__CUDA_ARCH__ < 900 && pass.rows != Rows::kPartials) { // no registers for two wide sums
            runPass<1, true>(pass, tensors);
        } else {
            runPass<S::kPieceOctets, true>(pass, tensors);
        }
    }

    template <u32 kOctets, bool kAligned>
    SHUNT_INLINE void runPass(const Pass& pass, const RowArguments& tensors) {
        using Sum = PieceSum<S, kOctets, kAligned>;
        constexpr u32 kWeighedTogether = kAligned && S::Element::kBytes == 2 ? 2 : 1;
#pragma unroll 1
        for (u32 at = pass.begin + warpIndex() * Sum::kColumns; at < pass.end; at += kWorkerWarps * Sum::kColumns) {
            const u32 row = at / kPitch;
            if (at % kPitch == 0 && pass.result == kOutput &&
                at + kRowsAhead * kPitch < (S::Codec::kHasFactor ? tileEnd : pass.end)) {
                this->prefetch(row + kRowsAhead);
            }

            // Add the terms.
            Sum sum = {at % kPitch + laneIndex() * kOctet};
            const Term* term = this->terms + row * S::kTopK;
            if (pass.rows == Rows::kPartials) {
                sum.template addWeighted<kWeighedTogether>(term);
            } else {
                addPartials<kAligned ? 3 : 1>(sum, term, pass.result == kPartialAmaxes);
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
#pragma unroll 1
        for (u32 flags = term->flags & Term::kAbsent ? Term::kEndsRow : 0; !(flags & Term::kEndsRow);) {
            if (term->flags & Term::kWholePartial) {
                flags = measures ? term++->flags : sum.template addCompressed<kTogether>(term);
                continue;
            }
            Sum partial = {sum.column};
            flags = partial.template addWeighted<1>(term);
            u32& amax = partialAmaxes[term - 1 - this->terms];
            measures ? partial.rounded().raise(amax) : sum.addAsSent(partial.rounded(), amax);
        }
    }
};

template <typename S>
using ReduceFor = Conditional<S::kCompresses, CompressingReduce<S>, Reduce<S>>;

} // namespace shunt::ep
