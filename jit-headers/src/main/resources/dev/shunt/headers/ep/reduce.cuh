// Sums the terms of each row of a tile, with combine's rounding: a share in FP32, rounded to the token type; then
// the shares in FP32, rounded again.
#pragma once

#include "core/vector.cuh"
#include "ep/tile.cuh"

namespace shunt::ep {

struct alignas(16) Term {
    const u8* row; // null stands for zeros
    float weight;
    u32 endsShare;
};

// Lives in shared memory: workers describe the rows, synchronize, and then all call `run`.
template <typename S>
struct Reduce {
    Term terms[S::kTileRows * S::kTopK];
    u8* to[S::kTileRows];
    u32 termCount[S::kTileRows];

    // Every entry of a row calls this. `counted` marks the entries that have a term; `order` is this term's place.
    SHUNT_INLINE void describe(bool present, u32 counted, u32 order, const Term& term, u8* destination) {
        using E = Entry<S>;
        if (!present) return;
        Term* ofRow = terms + E::row() * S::kTopK;
        if (counted >> E::k() & 1) ofRow[order] = term;
        if (E::k() != 0) return;
        if (counted == 0) ofRow[0] = {nullptr, 0.0f, true};
        termCount[E::row()] = max(1, __popc(counted));
        to[E::row()] = destination;
    }

    SHUNT_INLINE void run(const Span<S>& tile, bool aligned) const {
        const u32 end = tile.rows() * S::kRowBytes - tile.tailBytes;
        if (aligned || S::kVectorBytes == S::Element::kBytes) {
            sum<S::kVectorBytes, 6>(tile.headBytes, end);
        } else {
            sum<S::Element::kBytes, 2>(tile.headBytes, end);
        }
    }

private:
    // Walks the terms of one worker's vectors as a single sequence, so that the number of loads in flight does not
    // depend on how many terms a row has.
    struct Cursor {
        u32 at; // a byte of the rows, taken as if they were laid end to end
        u32 term;
        u32 endTerm;

        SHUNT_INLINE void moveTo(const Reduce& tile, u32 byte, u32 end) {
            at = byte;
            if (at >= end) return;
            term = at / S::kRowBytes * S::kTopK;
            endTerm = term + tile.termCount[at / S::kRowBytes];
        }
    };

    template <u32 kBytes>
    struct Sum {
        using Element = typename S::Element;
        using Data = Vector<kBytes>;
        static constexpr u32 kPerWord = 4 / Element::kBytes;
        float values[Data::kWords * kPerWord] = {};

        SHUNT_INLINE void add(const Data& data, float weight) {
#pragma unroll
            for (u32 word = 0; word < Data::kWords; ++word) {
                float unpacked[kPerWord];
                Element::unpack(data.words[word], unpacked);
#pragma unroll
                for (u32 i = 0; i < kPerWord; ++i) {
                    values[word * kPerWord + i] = fmaf(weight, unpacked[i], values[word * kPerWord + i]);
                }
            }
        }

        // Rounds the sum and starts a new one.
        SHUNT_INLINE Data take() {
            Data data;
#pragma unroll
            for (u32 word = 0; word < Data::kWords; ++word) data.words[word] = Element::pack(values + word * kPerWord);
            *this = {};
            return data;
        }
    };

    template <u32 kBytes, u32 kInFlight>
    SHUNT_INLINE void sum(u32 begin, u32 end) const {
        constexpr u32 kStride = kWorkers * kBytes;
        Sum<kBytes> share, total;
        Cursor adding = {};
        adding.moveTo(*this, begin + threadIdx.x * kBytes, end);
        while (adding.at < end) {
            Vector<kBytes> data[kInFlight];
            Cursor loading = adding;
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                data[i] = {};
                if (loading.at >= end) continue;
                const u8* row = terms[loading.term].row;
                if (row != nullptr) data[i] = Vector<kBytes>::load(row + loading.at % S::kRowBytes);
                if (++loading.term == loading.endTerm) loading.moveTo(*this, loading.at + kStride, end);
            }
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                if (adding.at >= end) break;
                const Term& term = terms[adding.term];
                share.add(data[i], term.weight);
                if (term.endsShare) total.add(share.take(), 1.0f);
                if (++adding.term != adding.endTerm) continue;
                total.take().store(to[adding.at / S::kRowBytes] + adding.at % S::kRowBytes);
                adding.moveTo(*this, adding.at + kStride, end);
            }
        }
    }
};

} // namespace shunt::ep
