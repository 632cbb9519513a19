// One warp group's tile of a move that sends only changed elements. The host half is HostChanges.java.
//
//   source:  compare with the baseline -> a bit for each element -> pack, for each peer; or store in its window
//   target:  unpack -> the same bits, if it forwards -> pack or store
//
// An element is one or two bytes, and they are counted in the order of the wire, which both ends share whatever their
// strides. A warp packs a chunk into a record, which lies wherever the round's counter puts it:
//
//   round:   | an entry for each chunk | records |
//   record:  | indices (16) [count] | values [count] |, or if that is no shorter, all of the chunk's values
#pragma once

#include "core/prefetch.cuh"
#include "reshard/copies.cuh"

namespace shunt::reshard {

// The unit of such a move, whose bits are one lane's load.
constexpr u32 kSpan = 128;
constexpr u32 kChunkSpans = kWarpSize;

struct alignas(8) Entry {
    u32 offset; // among the round's records
    u32 count;  // of its values
};

// The place of a span's bit that has `before` others before it.
SHUNT_INLINE u32 placeOfBit(const Vector<16>& bits, u32 before) {
    u32 word = bits.words[0], first = 0;
#pragma unroll
    for (u32 i = 1; i < 4; ++i) {
        if (before >= __popc(word)) before -= __popc(word), word = bits.words[i], first += 32;
    }
    u32 place;
    asm("fns.b32 %0, %1, 0, %2;" : "=r"(place) : "r"(word), "r"(before + 1));
    return first + place;
}

// An access is `kWidth` elements of `kBytes`.
template <u32 kBytes, u32 kWidth>
struct Changes {
    static constexpr u32 kAccessBytes = kBytes * kWidth;
    using Access = Vector<kAccessBytes>;
    static constexpr u32 kAll = (1u << kWidth) - 1;
    static constexpr u32 kInFlight = 2;
    static constexpr u32 kLongRun = __CUDA_ARCH__ >= 900 ? 4 : 1; // as registers allow

    const Tile& tile;
    const Move& move;

    SHUNT_INLINE void run() const {
        if (move.kind == kUpdate) {
            return kWidth == kOctet && uniform(hasLongRuns()) ? update<kLongRun>() : update<1>();
        }
        if (move.kind == kChecksum) return checksum();
#pragma unroll 1
        for (u32 span = tile.first + uniform(indexInWarpGroup() / kWarpSize) * kChunkSpans; span < tile.end;
             span += kWarpGroupThreads) {
            const u32 first = (tile.segment.first + span) * kSpan;
            const u32 elements = min(move.elements - first, min(tile.end - span, kChunkSpans) * kSpan);
            const Chunk chunk = {first, elements, tile.segment.wire + span / kChunkSpans * sizeof(Entry)};
            move.kind == kPack ? pack(chunk) : unpack(chunk);
        }
    }

private:
    struct Chunk {
        u32 first;
        u32 elements;
        u8* entry;
    };

    static SHUNT_INLINE u32 elementOf(const Access& data, u32 index) {
        return data.words[index * kBytes / 4] >> index * kBytes % 4 * 8 & ((1u << 8 * kBytes) - 1);
    }

    SHUNT_INLINE u32 accessAt(u32 span) const {
        return (tile.segment.first + span) * (kSpan / kWidth);
    }

    SHUNT_INLINE u8* addressOf(u32 array, u32 element) const {
        u32 accesses[1] = {element / kWidth};
        u64 offsets[1][2] = {};
        locate(tile.a, move, accesses, offsets);
        return move.bases[array] + offsets[0][array] + element % kWidth * kBytes;
    }

    SHUNT_INLINE bool sendsAll() const {
        return tile.a.whole[move.peer] != 0 || (move.baseline == nullptr && move.changed == nullptr);
    }

    static SHUNT_INLINE u32 loadChanged(const u8* changed, bool present, u32 access) {
        return Vector<1>::loadIf(present, changed + access * kWidth / 8).words[0] >> access * kWidth % 8 & kAll;
    }

    // Without `kOctet` accesses, the whole warp must call it.
    static SHUNT_INLINE void storeChanged(u8* changed, u32 access, u32 bits) {
        if constexpr (kWidth == kOctet) {
            Vector<1>{bits}.store(changed + access);
        } else {
            const Vector<4> word = {__ballot_sync(kWholeWarp, bits)};
            if (laneIndex() == 0) word.store(changed + access / 8);
        }
    }

    // A bit for each element that differs.
    static SHUNT_INLINE u32 compare(const Access& now, const Access& before) {
        u32 bits = 0;
#pragma unroll
        for (u32 i = 0; i < kWidth; ++i) bits |= (elementOf(now, i) != elementOf(before, i)) << i;
        return bits;
    }

    // Memory rewrites a sector that is written in part, slowly, unless L2 has the rest of it.
    static SHUNT_INLINE void prefetchToWrite(const u8* address) {
        prefetchToL2(address);
    }

    static SHUNT_INLINE void storeSome(const Access& data, u32 bits, u8* address) {
        if (bits == kAll) return data.store(address);
#pragma unroll
        for (u32 i = 0; i < kWidth; ++i) {
            if (bits >> i & 1) Vector<kBytes>{elementOf(data, i)}.store(address + i * kBytes);
        }
    }

    // Whether each of a warp's turns is at neighbouring addresses, in both arrays.
    SHUNT_INLINE bool hasLongRuns() const {
        constexpr u32 kTurn = kLongRun * kWarpSize;
        if (move.axes == 0) return false;
        const Axis& inner = tile.a.axes[move.firstAxis];
        return (move.axes == 1 || inner.extent % kTurn == 0) && accessAt(tile.first) % kTurn == 0 &&
               inner.strides[kFrom] == kAccessBytes &&
               (move.bases[kTo] == nullptr || inner.strides[kTo] == kAccessBytes);
    }

    SHUNT_INLINE void find(u32 access, u8* (&ends)[2]) const {
        u32 accesses[1] = {access};
        u64 offsets[1][2] = {};
        locate(tile.a, move, accesses, offsets);
#pragma unroll
        for (u32 array = kFrom; array <= kTo; ++array) ends[array] = move.bases[array] + offsets[0][array];
    }

    // A warp takes `kRun` accesses a lane in each turn. The tables are read as seldom as may be, since such a read
    // queues behind the stores: with long runs, each lane finds the start of one turn.
    template <u32 kRun>
    SHUNT_INLINE void update() const {
        u8* const baseline = move.baseline;
        u8* const changed = move.changed;
        const bool compares = baseline != nullptr, stores = move.bases[kTo] != nullptr;
        const bool all = stores && sendsAll();
        const u32 end = uniform(accessAt(tile.end)), wanted = min(end, move.elements / kWidth);
        u32 stored = 0;
        u8* found[2];
#pragma unroll 1
        for (u32 start = uniform(accessAt(tile.first) + indexInWarpGroup() / kWarpSize * kRun * kWarpSize), turn = 0;
             start < end; start += kRun * kWarpGroupThreads, turn = (turn + 1) % kWarpSize) {
            // Find the accesses, and which of their elements may be wanted.
            if (kRun == 1 || turn == 0) find(start + laneIndex() * (kRun == 1 ? 1 : kRun * kWarpGroupThreads), found);
            const auto runIn = [&](u32 array) {
                if (kRun == 1) return found[array];
                return reinterpret_cast<u8*>(__shfl_sync(kWholeWarp, u64(found[array]), turn)) +
                       laneIndex() * kAccessBytes;
            };
            const auto at = [](u8* run, u32 i) { return run + i * kWarpSize * kAccessBytes; };
            const auto accessOf = [&](u32 i) { return start + laneIndex() + i * kWarpSize; };
            u8* const from = runIn(kFrom);
            u8* const kept = baseline + u64(accessOf(0)) * kAccessBytes;
            u32 bits = 0; // a byte for each access
#pragma unroll
            for (u32 i = 0; i < kRun; ++i) {
                const bool present = accessOf(i) < wanted;
                bits |= (compares || all ? present * kAll : loadChanged(changed, present, accessOf(i))) << 8 * i;
            }

            // Load them all before storing any, so that the loads overlap.
            Access now[kRun], before[kRun];
#pragma unroll
            for (u32 i = 0; i < kRun; ++i) {
                now[i] = Access::template loadIf<Reuse::kUnsaid>(bits >> 8 * i & kAll, at(from, i));
                before[i] = Access::template loadIf<Reuse::kUnsaid>(compares && (bits >> 8 * i & kAll), at(kept, i));
            }

            // Leave the baseline as the elements are now, and then store the changed ones.
#pragma unroll
            for (u32 i = 0; i < kRun && compares; ++i) {
                const u32 differing = compare(now[i], before[i]);
                if (differing != 0) now[i].store(at(kept, i));
                if (changed != nullptr && accessOf(i) < end) storeChanged(changed, accessOf(i), differing);
                if (!all) bits &= ~((differing ^ kAll) << 8 * i);
            }
            if (!stores) continue;
            u8* const to = runIn(kTo);
#pragma unroll
            for (u32 i = 0; i < kRun; ++i) {
                if ((bits >> 8 * i & kAll) % kAll != 0) prefetchToWrite(at(to, i));
            }
#pragma unroll
            for (u32 i = 0; i < kRun; ++i) {
                if (bits >> 8 * i & kAll) storeSome(now[i], bits >> 8 * i & kAll, at(to, i));
            }
            stored += __popc(bits);
        }
        stored = __reduce_add_sync(kWholeWarp, stored);
        if (stores && laneIndex() == 0) atomicAdd(&tile.a.counters[move.counter], u64(stored) * kBytes);
    }

    // Between a chunk's elements in `kArray` and a record that has all of them.
    template <u32 kArray>
    SHUNT_INLINE void copyAll(const Chunk& chunk, u8* record) const {
        constexpr u32 kStep = kWarpSize * kWidth;
#pragma unroll 1
        for (u32 base = laneIndex() * kWidth; base < chunk.elements; base += kInFlight * kStep) {
            u8* ends[kInFlight][2];
            Access data[kInFlight];
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                ends[i][kArray] = addressOf(kArray, chunk.first + base + i * kStep);
                ends[i][kArray ^ 1] = record + (base + i * kStep) * kBytes;
                data[i] = Access::loadIf(base + i * kStep < chunk.elements, ends[i][kFrom]);
            }
#pragma unroll
            for (u32 i = 0; i < kInFlight && base + i * kStep < chunk.elements; ++i) data[i].store(ends[i][kTo]);
        }
    }

    SHUNT_INLINE void pack(const Chunk& chunk) const {
        // Count the changes, a span to a lane.
        const bool all = sendsAll();
        const auto bits = Vector<16>::loadIf(!all && laneIndex() * kSpan < chunk.elements,
                                             move.changed + chunk.first / 8 + laneIndex() * 16);
        const u32 own = __popc(bits.words[0]) + __popc(bits.words[1]) + __popc(bits.words[2]) + __popc(bits.words[3]);
        const u32 before = warpPrefixSum(own) - own;
        const u32 changes = __shfl_sync(kWholeWarp, before + own, kWarpSize - 1);

        // Take room for the shorter kind of record.
        const u32 sparseBytes = roundUp(changes * (2 + kBytes), 16), denseBytes = roundUp(chunk.elements * kBytes, 16);
        const bool dense = all || sparseBytes >= denseBytes;
        u32 offset = 0;
        if (laneIndex() == 0) {
            const u64 bytes = dense ? denseBytes : sparseBytes;
            offset = atomicAdd(&tile.a.counters[tile.segment.counter], bytes);
            atomicAdd(&tile.a.counters[move.counter], bytes + sizeof(Entry));
            Vector<8>{offset, dense ? chunk.elements : changes}.store(chunk.entry);
        }
        u8* record = tile.segment.wire + tile.segment.records + uniform(offset);
        if (uniform(dense)) return copyAll<kFrom>(chunk, record);

            // Deal the changes out among the lanes, so that stores are side by side: the record may be across PCIe.
#pragma unroll 1
        for (u32 base = 0; base < changes; base += kWarpSize) {
            const u32 change = base + laneIndex();
            u32 owner = 0;
#pragma unroll
            for (u32 step = kWarpSize / 2; step > 0; step /= 2) {
                owner += __shfl_sync(kWholeWarp, before, owner + step) <= change ? step : 0;
            }
            Vector<16> theirs;
#pragma unroll
            for (u32 i = 0; i < 4; ++i) theirs.words[i] = __shfl_sync(kWholeWarp, bits.words[i], owner);
            const u32 index = owner * kSpan + placeOfBit(theirs, change - __shfl_sync(kWholeWarp, before, owner));
            if (change < changes) {
                Vector<2>{index}.store(record + 2 * change);
                Vector<kBytes>::loadIf(true, addressOf(kFrom, chunk.first + index))
                    .store(record + 2 * changes + change * kBytes);
            }
        }
    }

    SHUNT_INLINE void unpack(const Chunk& chunk) const {
        const Vector<8> entry = Vector<8>::loadIf(true, chunk.entry);
        u8* record = tile.segment.wire + tile.segment.records + entry.words[0];
        const u32 changes = entry.words[1];
        const bool dense = changes == chunk.elements;

        // A rank that forwards keeps the bits too.
        if (move.changed != nullptr && laneIndex() * kSpan < chunk.elements) {
            Vector<16> bits;
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
                const int left = chunk.elements - laneIndex() * kSpan - 32 * i;
                bits.words[i] = dense ? __funnelshift_lc(~0u, 0, max(left, 0)) : 0;
            }
            bits.store(move.changed + chunk.first / 8 + laneIndex() * 16);
        }
        __syncwarp();
        if (dense) return copyAll<kTo>(chunk, record);

#pragma unroll 1
        for (u32 change = laneIndex(); change < changes; change += kWarpSize) {
            const auto value = Vector<kBytes>::loadIf(true, record + 2 * changes + change * kBytes);
            const u32 element = chunk.first + Vector<2>::loadIf(true, record + 2 * change).words[0];
            u8* target = addressOf(kTo, element);
            prefetchToWrite(target);
            value.store(target);
            if (move.changed != nullptr)
                atomicOr(reinterpret_cast<u32*>(move.changed) + element / 32, 1u << element % 32);
        }
    }

    // A sum of one hash for each element and its index, so that it depends neither on order nor on the width.
    SHUNT_INLINE void checksum() const {
        const u32 end = min(accessAt(tile.end), move.elements / kWidth) * kWidth;
        u64 sum = 0;
#pragma unroll 1
        for (u32 first = (accessAt(tile.first) + indexInWarpGroup()) * kWidth; first < end;
             first += kWarpGroupThreads * kWidth) {
            const Access data = Access::loadIf(true, addressOf(kFrom, first));
#pragma unroll
            for (u32 i = 0; i < kWidth; ++i) {
                const u64 once = (u64(first + i) << 16 | elementOf(data, i)) * 0x9e3779b97f4a7c15ull;
                const u64 twice = (once ^ once >> 32) * 0xbf58476d1ce4e5b9ull;
                sum += twice ^ twice >> 29;
            }
        }
#pragma unroll
        for (u32 distance = 1; distance < kWarpSize; distance *= 2) sum += __shfl_xor_sync(kWholeWarp, sum, distance);
        if (laneIndex() == 0) atomicAdd(&tile.a.counters[move.counter], sum);
    }
};

template <u32 kBytes>
SHUNT_INLINE void moveChanges(const Tile& tile) {
    tile.move.width == kOctet ? Changes<kBytes, kOctet>{tile, tile.move}.run()
                              : Changes<kBytes, 1>{tile, tile.move}.run();
}

SHUNT_INLINE void moveChanges(const Tile& tile) {
    tile.move.elementBytes == 2 ? moveChanges<2>(tile) : moveChanges<1>(tile);
}

} // namespace shunt::reshard
