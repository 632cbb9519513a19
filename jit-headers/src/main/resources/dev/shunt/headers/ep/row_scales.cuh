// The scales of one row, wherever they lie, moved a 32-bit word at a time.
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

    static SHUNT_INLINE RowScales ofOutput(const RowArguments& tensors, u32 firstScale) {
        return {tensors.outputScales.base + u64(firstScale) * S::kScaleBytes, tensors.outputScales.columnStride};
    }

    SHUNT_INLINE u8* at(u32 scale) const { return first + u64(scale * stride) * S::kScaleBytes; }

    // Whether the word that starts at a scale can be moved whole.
    SHUNT_INLINE bool hasWordAt(u32 scale) const {
        return kPerWord == 1 || (stride == 1 && u64(first) % 4 == 0 && scale + kPerWord <= S::kScales);
    }

    SHUNT_INLINE u32 loadWord(u32 scale) const {
        if (hasWordAt(scale)) return Vector<4>::loadIf(true, at(scale)).words[0];
        u32 word = 0;
#pragma unroll
        for (u32 i = 0; i < kPerWord; ++i) {
            word |= Scale::loadIf(scale + i < S::kScales, at(scale + i)).words[0] << i * 32 / kPerWord;
        }
        return word;
    }

    template <Reuse kWritten>
    SHUNT_INLINE void storeWord(u32 scale, u32 word) const {
        if (hasWordAt(scale)) return Vector<4>{word}.store<kWritten>(at(scale));
#pragma unroll
        for (u32 i = 0; i < kPerWord; ++i) {
            if (scale + i < S::kScales) Scale{word >> i * 32 / kPerWord}.template store<kWritten>(at(scale + i));
        }
    }
};

} // namespace shunt::ep
