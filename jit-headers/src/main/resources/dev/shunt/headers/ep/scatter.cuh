// Copies each row of a tile to all of its destinations, reading it once.
#pragma once

#include "core/vector.cuh"
#include "ep/tile.cuh"

namespace shunt::ep {

// Lives in shared memory: workers describe the rows, synchronize, and then all call `run`.
template <typename S>
struct Scatter {
    const u8* from[S::kTileRows];
    u8* to[S::kTileRows][S::kTopK];
    u32 fanOut[S::kTileRows];

    // Every entry of the row calls this, with a destination or null.
    SHUNT_INLINE void describe(bool present, u32 row, const u8* source, u8* destination) {
        const u32 wanted = Entry<S>::where(destination != nullptr);
        if (destination != nullptr) to[row][Entry<S>::countEarlier(wanted)] = destination;
        if (present && Entry<S>::k() == 0) {
            from[row] = source;
            fanOut[row] = __popc(wanted);
        }
    }

    // Moves bytes [begin, end) of the described rows, taken as if they were laid end to end.
    SHUNT_INLINE void run(u32 begin, u32 end, bool aligned) const {
        if (aligned || S::kVectorBytes == S::Element::kBytes) {
            move<S::kVectorBytes, 8>(begin, end);
        } else {
            move<S::Element::kBytes, 2>(begin, end);
        }
    }

private:
    template <u32 kBytes, u32 kInFlight>
    SHUNT_INLINE void move(u32 begin, u32 end) const {
        constexpr u32 kStride = kWorkers * kBytes;
        for (u32 first = begin + threadIdx.x * kBytes; first < end; first += kInFlight * kStride) {
            Vector<kBytes> data[kInFlight];
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                const u32 at = first + i * kStride;
                data[i] = {};
                if (at < end) data[i] = Vector<kBytes>::load(from[at / S::kRowBytes] + at % S::kRowBytes);
            }
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                const u32 at = first + i * kStride;
                if (at >= end) break;
                const u32 row = at / S::kRowBytes;
                const u32 copies = fanOut[row];
#pragma unroll 1
                for (u32 copy = 0; copy < copies; ++copy) data[i].store(to[row][copy] + at % S::kRowBytes);
            }
        }
    }
};

} // namespace shunt::ep
