// Eight neighbouring elements of any float type: the unit in which a thread converts.
#pragma once

#include "core/vector.cuh"

namespace shunt {

constexpr u32 kOctet = 8;

using Floats = float[kOctet];

// With `kAligned`, an octet's address is a multiple of its size or of 16, and it has all its elements or none.
template <typename Element>
struct Octet {
    static constexpr u32 kBytes = Element::kBits;
    static constexpr u32 kWords = kBytes / 4;
    u32 words[kWords];

    static SHUNT_INLINE Octet of(const Floats& values) {
        Octet octet;
#pragma unroll
        for (u32 word = 0; word < kWords; ++word) octet.words[word] = Element::pack(values + word * kOctet / kWords);
        return octet;
    }

    SHUNT_INLINE void unpack(Floats& values) const {
#pragma unroll
        for (u32 word = 0; word < kWords; ++word) Element::unpack(words[word], values + word * kOctet / kWords);
    }

    // Elements past `count`, which may be negative, are zero.
    template <bool kAligned, Reuse kReuse>
    static SHUNT_INLINE Octet load(int count, const u8* address) {
        constexpr u32 kAccess = accessBytes(kAligned);
        Octet octet = {};
#pragma unroll
        for (u32 at = 0; at < kBytes; at += kAccess) {
            const auto part = Vector<kAccess>::template loadIf<kReuse>(has<kAligned>(count, at), address + at);
#pragma unroll
            for (u32 word = 0; word < part.kWords; ++word) octet.words[at / 4 + word] |= part.words[word] << at % 4 * 8;
        }
        return octet;
    }

    template <bool kAligned, Reuse kReuse>
    SHUNT_INLINE void store(int count, u8* address) const {
        constexpr u32 kAccess = accessBytes(kAligned);
#pragma unroll
        for (u32 at = 0; at < kBytes; at += kAccess) {
            Vector<kAccess> part;
#pragma unroll
            for (u32 word = 0; word < part.kWords; ++word) part.words[word] = words[at / 4 + word] >> at % 4 * 8;
            if (has<kAligned>(count, at)) part.template store<kReuse>(address + at);
        }
    }

private:
    static __host__ __device__ constexpr u32 accessBytes(bool aligned) {
        return aligned ? lesserOf(kBytes, 16) : ceilDiv(Element::kBits, 8);
    }

    template <bool kAligned>
    static SHUNT_INLINE bool has(int count, u32 byte) {
        return count > (kAligned ? 0 : int(byte * 8 / Element::kBits));
    }
};

} // namespace shunt
