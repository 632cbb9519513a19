// The scales of one row, wherever they lie, moved a 32-bit word at a time. A tiled layout gets zeros after the last.
#pragma once

#include "ep/row_arguments.cuh"

namespace shunt::ep {

template <typename S>
struct RowScales {
    using Scale = Vector<S::kScaleBytes>;
    static constexpr u32 kPerWord = 4 / S::kScaleBytes;
    static constexpr u32 kWords = ceilDiv(S::kScales, kPerWord);

    u8* first;
    u32 stride;
    bool tiled;

    // They lie end to end, unless they are `inTensor`.
    SHUNT_INLINE RowScales(const u8* address, bool inTensor, const Scales& tensor)
        : first(const_cast<u8*>(address)),
          stride(inTensor ? tensor.columnStride : 1),
          tiled(S::kScaleBytes == 1 && inTensor && tensor.tiling != quant::kUntiled) {}

    SHUNT_INLINE RowScales(const Source<S>& source, const RowArguments& tensors)
        : RowScales(source.scales, S::kForwards && source.inInput, tensors.inputScales) {}

    SHUNT_INLINE u32 loadWord(u32 word) const {
        if (isWhole(word)) return Vector<4>::loadIf(true, at(word * kPerWord)).words[0];
        u32 bits = 0;
#pragma unroll
        for (u32 i = 0; i < kPerWord; ++i) {
            const u32 scale = word * kPerWord + i;
            bits |= Scale::loadIf(scale < S::kScales, at(scale)).words[0] << i * 32 / kPerWord;
        }
        return bits;
    }

    // Rows share sectors in most layouts. One that left L2 early would be read back for each of its words.
    SHUNT_INLINE void storeWord(u32 word, u32 bits) const {
        if (kPadding != 0 && word == kWords - 1) bits &= ~0u >> kPadding * 32 / kPerWord;
        if (isWhole(word)) return Vector<4>{bits}.store(at(word * kPerWord));
#pragma unroll(__CUDA_ARCH__ >= 900 ? kPerWord : 1) // before sm_90 there are no registers for the addresses
        for (u32 i = 0; i < kPerWord; ++i) {
            const u32 scale = word * kPerWord + i;
            if (tiled || scale < S::kScales) Scale{bits >> i * 32 / kPerWord}.store(at(scale));
        }
    }

    SHUNT_INLINE void store(u32 scale, u32 stored) const {
        u8* address = at(scale);
        Scale{stored}.store(address);
#pragma unroll
        for (u32 i = 1; i <= kPadding; ++i) {
            if (tiled && scale == S::kScales - 1) Scale{}.store(address + i);
        }
    }

private:
    static constexpr u32 kPadding = kWords * kPerWord - S::kScales;

    SHUNT_INLINE u8* at(u32 scale) const {
        return first + u64(quant::columnOffset(tiled, scale, stride)) * S::kScaleBytes;
    }

    // Whether a word can be moved in one access.
    SHUNT_INLINE bool isWhole(u32 word) const {
        return kPerWord == 1 || (u64(first) % 4 == 0 && (tiled || (stride == 1 && word < S::kScales / kPerWord)));
    }
};

} // namespace shunt::ep
