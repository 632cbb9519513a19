// The last step of an `Extended` combine: adds the addends to a token's sum in FP32, and writes the output in its type.
#pragma once

#include "core/prefetch.cuh"
#include "ep/row_arguments.cuh"

namespace shunt::ep {

// `kCount` neighbouring elements of a tensor that may be aligned only to one. Only the first `count` are in the row.
template <typename Type, u32 kCount>
struct Elements {
    static constexpr u32 kBytes = lesserOf(kCount * Type::kBytes, 16);
    static constexpr u32 kPerAccess = kBytes / Type::kBytes;
    static constexpr u32 kPerWord = 4 / Type::kBytes;
    using Data = Vector<kBytes>;

    static SHUNT_INLINE void addTo(float* values, const u8* tensor, u64 index, int count) {
#pragma unroll
        for (int first = 0; first < kCount; first += kPerAccess) {
            const u8* address = tensor + (index + first) * Type::kBytes;
            const Data data = isWhole(address, count - first) ? Data::template loadIf<Reuse::kNone>(true, address)
                                                              : Data::template loadInUnits<Type::kBytes>(
                                                                    address, (count - first) * int(Type::kBytes));
            float addends[Data::kWords * kPerWord];
#pragma unroll
            for (u32 word = 0; word < Data::kWords; ++word) Type::unpack(data.words[word], addends + word * kPerWord);
#pragma unroll
            for (u32 i = 0; i < kPerAccess; ++i) values[first + i] += addends[i];
        }
    }

    static SHUNT_INLINE void store(const float* values, u8* tensor, u64 index, int count) {
#pragma unroll
        for (int first = 0; first < kCount; first += kPerAccess) {
            u8* address = tensor + (index + first) * Type::kBytes;
            Data data;
#pragma unroll
            for (u32 word = 0; word < Data::kWords; ++word)
                data.words[word] = Type::pack(values + first + word * kPerWord);
            if (isWhole(address, count - first)) {
                data.template store<Reuse::kNone>(address);
            } else {
                data.template storeInUnits<Type::kBytes>(address, (count - first) * int(Type::kBytes));
            }
        }
    }

private:
    static SHUNT_INLINE bool isWhole(const u8* address, int count) {
        return u64(address) % kBytes == 0 && count >= int(kPerAccess);
    }
};

// So that they come while the terms do. See `runEpilogue` for the address.
template <typename Element>
SHUNT_INLINE void prefetchAddends(const RowArguments& tensors, const u8* address) {
    const Epilogue& epilogue = tensors.epilogue;
#pragma unroll
    for (u32 i = 0; i < kMaxAddends; ++i) {
        const u32 widening = epilogue.widenedAddends >> i & 1 ? 4 / Element::kBytes : 1;
        if (epilogue.addends[i] != nullptr) prefetchToL2(epilogue.addends[i] + (address - tensors.output) * widening);
    }
}

// `address` is where the values would go if the output had the tokens' type. One thread reads and writes an element,
// so the output may be an addend.
template <typename Element, u32 kCount>
SHUNT_INLINE void runEpilogue(const RowArguments& tensors, float* values, const u8* address, int count = kCount) {
    const Epilogue& epilogue = tensors.epilogue;
    const u64 index = u64(address - tensors.output) / Element::kBytes;
#pragma unroll 1
    for (u32 i = 0; i < kMaxAddends && epilogue.addends[i] != nullptr; ++i) {
        if (Element::kBytes == 4 || (epilogue.widenedAddends >> i & 1)) {
            Elements<Fp32, kCount>::addTo(values, epilogue.addends[i], index, count);
        } else {
            Elements<Element, kCount>::addTo(values, epilogue.addends[i], index, count);
        }
    }
    if (Element::kBytes == 4 || epilogue.widenedOutput) {
        Elements<Fp32, kCount>::store(values, tensors.output, index, count);
    } else {
        Elements<Element, kCount>::store(values, tensors.output, index, count);
    }
}

} // namespace shunt::ep
