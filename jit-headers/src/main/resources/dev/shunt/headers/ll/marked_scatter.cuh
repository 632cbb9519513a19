// Copies the marked rows of a tile to their destinations as they arrive.
#pragma once

#include "ep/scaled_scatter.cuh"
#include "ll/step.cuh"

namespace shunt::ll {

// Lives in shared memory, beside the scatter that holds the destinations.
template <typename S>
struct MarkedScatter {
    const u8* rows[S::kTileRows]; // null for those that are not marked
    u16 sources[S::kTileRows];

    SHUNT_INLINE void describe(bool present, const u8* row, u32 source) {
        if (!present || Entry<S>::k() != 0) return;
        rows[Entry<S>::row()] = row;
        sources[Entry<S>::row()] = source;
    }

    // False for a worker whose wait has failed.
    SHUNT_INLINE bool run(const Step<S>& step, const ScatterFor<S>& scatter, const Span<S>& tile) const {
        bool sound = true;
        if constexpr (S::kScaled) {
            scatter.forEachScaleWord(tile, [&](u32 row, u32 scale) {
                if (rows[row] == nullptr) return;
                u32 word;
                sound &= takeWord(step, row, S::kScalesOffset + scale * S::kScaleBytes, word);
                scatter.template storeScaleWord<Reuse::kSoon>(step.a.cargo, row, scale, word, false);
            });
        }
#pragma unroll 1
        for (u32 first = tile.headBytes + threadIdx.x * kBytes; first < tile.endByte() && sound;
             first += kInFlight * kStride) {
            sound = move(step, scatter, first, tile.endByte());
        }
        return sound;
    }

private:
    static constexpr u32 kBytes = 16;
    static constexpr u32 kStride = kWorkers * kBytes;
    static constexpr u32 kInFlight = 5;

    SHUNT_INLINE bool takeWord(const Step<S>& step, u32 row, u32 offset, u32& word) const {
        return takeMarkedWord<S::kWireBytes>(step.signals, sources[row], rows[row] + offset, word);
    }

    SHUNT_INLINE bool move(const Step<S>& step, const ScatterFor<S>& scatter, u32 first, u32 end) const {
        const auto rowOf = [&](u32 i) { return min(first + i * kStride, end - 1) / S::kRowBytes; };
        const auto offsetOf = [&](u32 i) { return (first + i * kStride) % S::kRowBytes; };
        const auto addressOf = [&](u32 i) { return rows[rowOf(i)] + offsetOf(i); };

        // Wait for all the vectors together.
        u32 wanted = 0;
#pragma unroll
        for (u32 i = 0; i < kInFlight; ++i) wanted |= u32(first + i * kStride < end && rows[rowOf(i)] != nullptr) << i;
        Vector<kBytes> data[kInFlight];
        if (!awaitAllMarked(step.signals, data, wanted, wanted, addressOf, [&](u32 i) { return sources[rowOf(i)]; })) {
            return false;
        }

        // Deliver those that can go whole.
        const bool aligned = S::isAligned(step.a.cargo.output);
#pragma unroll
        for (u32 i = 0; i < kInFlight && wanted >> i != 0; ++i) {
            if (SHUNT_RARELY(!(wanted >> i & 1) || !aligned || needsEscape(data[i]))) continue;
            scatter.template store<Reuse::kSoon>(data[i], rowOf(i), offsetOf(i), false);
            restoreMarker<kBytes>(addressOf(i));
            wanted ^= 1u << i;
        }

        // Take the rest a word at a time.
#pragma unroll 1
        for (; SHUNT_RARELY(wanted != 0); wanted &= wanted - 1) {
            const u32 row = rowOf(__ffs(wanted) - 1);
#pragma unroll 1
            for (u32 at = offsetOf(__ffs(wanted) - 1), last = at + kBytes; at < last; at += 4) {
                Vector<4> word;
                if (!takeWord(step, row, at, word.words[0])) return false;
#pragma unroll 1
                for (u32 copy = 0; copy < scatter.fanOut[row]; ++copy) {
                    word.storeInUnits<S::kUnitBytes>(scatter.to[row][copy] + at);
                }
            }
        }
        return true;
    }
};

} // namespace shunt::ll
