// The sending half of low-latency combine: an expert rank sums its rows of each token that came, and pushes that
// partial sum to the token's source, unless the source is to read the rows itself.
#pragma once

#include "comm/marked.cuh"
#include "ep/compressing_reduce.cuh"
#include "ll/step.cuh"

namespace shunt::ll {

template <typename S>
struct PartialSums {
    using E = Entry<S>;
    const Step<S>& step;
    const Summary& summary;
    ReduceFor<S>& reduce;

    // Before the step opens, for workers: the records of the first arrivals, which are all that a small batch has.
    static SHUNT_INLINE void prefetchArrivals(const Arguments& a) {
        constexpr u32 kPerSector = kSectorBytes / sizeof(Output);
        const u32 arrivals = min(a.common.signals.ranks * a.maxTokens, 128u);
        const u32 index = threadIdx.x * kPerSector;
        if (index < arrivals) prefetch(a.kept.arrivals + index);
        if (index < arrivals * S::kTopK) prefetch(a.kept.outputs + index);
    }

    SHUNT_INLINE void run() const {
        const u32 first = step.stagesOwnSums() ? 0 : summary.ownArrivals;
        const u32 arrivals = uniform(summary.arrivals - first);
        const u32 traits = uniform(summary.traits);
        if (S::kExpertMajor && step.is(Mode::kZeroCopy) && (traits & Summary::kAnySignalled))
            sendSlots(first, arrivals);
        if constexpr (S::kMarks) {
            if (traits & (Summary::kAnyMarked | (step.isSplit() ? Mode::kWantsMarked : 0)))
                return pushByWarps(first, arrivals);
        }
        if (!step.is(Mode::kZeroCopy) && arrivals != 0) pushByTiles(first, arrivals);
    }

    // Where a source that reads this rank's output learns which row an entry of its token became.
    static SHUNT_INLINE u64* slotWord(const Step<S>& step, u8* routing, u32 token, u32 k) {
        return &step.recordIn(routing, token)[1 + k].first;
    }

private:
    static SHUNT_INLINE bool wantsMarked(const Arrival& arrival) {
        return S::kMarks && (arrival.partial & Arrival::kWantsMarked);
    }

    SHUNT_INLINE void sendSlots(u32 first, u32 arrivals) const {
#pragma unroll 1
        for (u32 entry = warpFromLast() * kWarpSize + laneIndex(); entry < arrivals * S::kTopK;
             entry += gridWarps() * kWarpSize) {
            const int slot = step.a.kept.outputs[first * S::kTopK + entry].slot;
            const Arrival arrival = step.a.kept.arrivals[first + entry / S::kTopK];
            if (slot < 0 || wantsMarked(arrival)) continue;
            storeRelaxed(slotWord(step, step.routingFor(arrival.source), arrival.token, entry % S::kTopK),
                         step.tagged(slot));
        }
        __syncwarp();
    }

    // What a masked rank would get goes to its part of this rank's staging or network buffers, which nothing reads.
    SHUNT_INLINE u8* destinationOf(const Arrival& arrival) const {
        const u32 source = arrival.source;
        if (step.isInternode(source)) return step.networkRow(step.routingFor(source), arrival.token);
        if (step.isAbsent(source)) return step.stagedRow(step.rank(), source, arrival.token);
        return step.partialSum(source, step.rank(), arrival.token, arrival.partial % Arrival::kWantsMarked,
                               wantsMarked(arrival));
    }

    // A block streams through its part of the rows, which takes longer to start but keeps more loads in flight.
    SHUNT_INLINE void pushByTiles(u32 first, u32 arrivals) const {
        const Arguments& a = step.a;
        const auto span = Span<S>::ofBlock(arrivals);
#pragma unroll 1
        for (u32 row = span.first; row < span.end; row += S::kTileRows) {
            const auto tile = span.tileAt(row);
            if (E::teamIsIn(tile)) {
                const bool present = E::isIn(tile);
                const u32 number = first + row + E::row();
                const Output output = present ? a.kept.outputs[number * S::kTopK + E::k()] : Output{-1, 0.0f};
                const Arrival arrival = present ? a.kept.arrivals[number] : Arrival{};
                const auto counted = E::where(output.slot >= 0);
                const Term term = {a.tensors.input + i64(output.slot) * S::kRowBytes, output.weight,
                                   S::kCompresses ? Term::kPrefetched : 0};
                reduce.describe(present, counted, E::countEarlier(counted), term, destinationOf(arrival));
            }
            syncWorkers();
            reduce.run(Rows::kPartials, tile, S::isAligned(a.tensors.input), a.tensors);
            syncWorkers();
        }
    }

    // A warp takes a piece of a row, and its lanes the token's top-k entries. Pieces that are not marked announce
    // themselves too, which costs less than telling them apart.
    SHUNT_INLINE void pushByWarps(u32 first, u32 arrivals) const {
        constexpr u32 kVectors = S::kExpertMajor ? 2 : S::kHasRoom ? 6 : 4;
        constexpr u32 kGroup = !S::kExpertMajor                       ? 1
                               : __CUDA_ARCH__ == 900 && S::kTopK > 4 ? 3
                                                                      : 2; // as registers allow
        constexpr u32 kPieceBytes = kVectors * kWarpSize * 16;
        constexpr u32 kPieces = ceilDiv(S::kRowBytes, kPieceBytes);
#pragma unroll 1
        for (u32 item = warpFromLast(); item < arrivals * kPieces; item += gridWarps()) {
            const u32 number = first + item / kPieces;
            const Output output = step.a.kept.outputs[number * S::kTopK + min(laneIndex(), S::kTopK - 1)];
            const Arrival arrival = step.a.kept.arrivals[number];
            if (step.is(Mode::kZeroCopy) && !uniform(wantsMarked(arrival))) continue;
            const u32 terms = __ballot_sync(kWholeWarp, laneIndex() < S::kTopK && output.slot >= 0);
            const u32 begin = item % kPieces * kPieceBytes;
            if (!SHUNT_RARELY(!S::isAligned(step.a.tensors.input))) {
                pushPiece<16, kVectors, kGroup>(output, terms, arrival, begin);
                continue;
            }
#pragma unroll 1
            for (u32 i = 0; i < kVectors; ++i)
                pushPiece<S::kUnitBytes, 1, 1>(output, terms, arrival, begin + i * kWarpSize * 16);
        }
    }

    // `terms` is a mask of the lanes that have one. They are read `kUnit` bytes at a time, `kGroup` of them together.
    template <u32 kUnit, u32 kVectors, u32 kGroup>
    SHUNT_INLINE void pushPiece(const Output& own, u32 terms, const Arrival& arrival, u32 begin) const {
        constexpr u32 kStride = kWarpSize * 16;
        const auto at = [&](u32 vector) { return begin + vector * kStride + laneIndex() * 16; };
        const auto has = [&](u32 vector) {
            return S::kRowBytes % (kVectors * kStride) == 0 && kUnit == 16 || at(vector) < S::kRowBytes;
        };
        Sum<typename S::Element, 16> sums[kVectors];
        Vector<16> data[kGroup][kVectors];
#pragma unroll 1
        do {
            float weights[kGroup];
            const u32 count = __popc(terms);
#pragma unroll
            for (u32 term = 0; term < kGroup; ++term, terms &= terms - 1) {
                const u8* row =
                    step.a.tensors.input + u64(__shfl_sync(kWholeWarp, own.slot, __ffs(terms) - 1)) * S::kRowBytes;
                weights[term] = __shfl_sync(kWholeWarp, own.weight, __ffs(terms) - 1);
#pragma unroll
                for (u32 i = 0; i < kVectors; ++i)
                    data[term][i] =
                        Vector<16>::loadInUnits<kUnit>(row + at(0) + i * kStride, term < count && has(i) ? 16 : 0);
            }
#pragma unroll
            for (u32 term = 0; S::kExpertMajor && term < kGroup && term < count; ++term) {
#pragma unroll
                for (u32 i = 0; i < kVectors; ++i) sums[i].add(data[term][i], weights[term]);
            }
        } while (S::kExpertMajor && terms != 0);

        // In the rank-major layout the one row is the partial sum.
        u8* destination = destinationOf(arrival);
#pragma unroll
        for (u32 i = 0; i < kVectors; ++i) {
            if (has(i))
                announceFloats(S::kExpertMajor ? sums[i].take() : data[0][i], destination + at(0) + i * kStride);
        }
    }
};

} // namespace shunt::ll
