// Copies each row of a tile to all of its destinations, reading it once.
#pragma once

#include "ep/entry.cuh"
#include "ep/row_arguments.cuh"

namespace shunt::ep {

// Lives in shared memory: workers describe the rows, synchronize, and then all call `run`.
template <typename S>
struct Scatter {
    const u8* from[S::kTileRows];
    u8* to[S::kTileRows][S::kTopK];
    u32 fanOut[S::kTileRows];

    // Every entry of the row calls this, with a destination or none.
    SHUNT_INLINE void describe(bool present, const Source<S>& source, const Destination<S>& destination) {
        using E = Entry<S>;
        const auto wanted = E::where(destination.exists);
        if (destination.exists) to[E::row()][E::countEarlier(wanted)] = destination.row;
        if (present && E::k() == 0) {
            from[E::row()] = wanted != 0 ? source.row : nullptr;
            fanOut[E::row()] = bitCount(wanted);
        }
    }

    template <Reuse kRead, Reuse kWritten, u32 kInFlight = 4>
    SHUNT_INLINE void run(const Span<S>& tile, bool aligned, const RowArguments&) const {
        if (!anyRow(tile, [&](u32 row) { return from[row] != nullptr; })) return;
        if (aligned || S::kVectorBytes == S::kUnitBytes) {
            move<S::kVectorBytes, kInFlight, kRead, kWritten>(tile.headBytes, tile.endByte());
        } else {
            move<S::kUnitBytes, 1, kRead, kWritten>(tile.headBytes, tile.endByte());
        }
    }

    // For one warp: fills a row of the output with zeros.
    static SHUNT_INLINE void clear(const RowArguments& tensors, u32 slot) {
        u8* row = tensors.output + u64(slot) * S::kRowBytes;
        S::isAligned(tensors.output) ? clearRow<S::kVectorBytes>(row) : clearRow<S::kUnitBytes>(row);
    }

protected:
    template <typename Test>
    static SHUNT_INLINE bool anyRow(const Span<S>& tile, Test test) {
        bool found = false;
#pragma unroll
        for (u32 first = 0; first < S::kTileRows; first += kWarpSize) {
            found |= first + laneIndex() < tile.rows() && test(first + laneIndex());
        }
        return __any_sync(kWholeWarp, found);
    }

private:
    template <u32 kBytes>
    static SHUNT_INLINE void clearRow(u8* row) {
#pragma unroll 4
        for (u32 at = laneIndex() * kBytes; at < S::kRowBytes; at += kWarpSize * kBytes) {
            Vector<kBytes>{}.template store<Reuse::kNone>(row + at);
        }
    }

    template <u32 kBytes, u32 kInFlight, Reuse kRead, Reuse kWritten>
    SHUNT_INLINE void move(u32 begin, u32 end) const {
        constexpr u32 kStride = kWorkers * kBytes;
        for (u32 first = begin + threadIdx.x * kBytes; first < end; first += kInFlight * kStride) {
            Vector<kBytes> data[kInFlight];
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                const u32 at = first + i * kStride;
                const u8* row = from[min(at, end - 1) / S::kRowBytes];
                data[i] = Vector<kBytes>::template loadIf<kRead>(at < end && row != nullptr, row + at % S::kRowBytes);
            }
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                const u32 at = first + i * kStride;
                if (at >= end) break;
                const u32 row = at / S::kRowBytes;
                const u32 copies = S::kScaled && from[row] == nullptr ? 0 : fanOut[row];
#pragma unroll 1
                for (u32 copy = 0; copy < copies; ++copy)
                    data[i].template store<kWritten>(to[row][copy] + at % S::kRowBytes);
            }
        }
    }
};

} // namespace shunt::ep
