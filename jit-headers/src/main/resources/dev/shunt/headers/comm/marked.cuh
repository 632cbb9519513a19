// Data that announces itself, with no fence and no flag. The host half is MarkedWords.java.
//
// Each 32-bit word of a marked buffer holds the marker until a peer overwrites it. Its one reader polls it, and then
// puts the marker back. A word is a single access between GPUs that have native atomics, and only those use this.
//
// Any bits can be sent. A word that equals the marker or the escape travels as the escape, and its lowest bit follows
// in a second marked word, its shadow.
#pragma once

#include "comm/signals.cuh"
#include "core/vector.cuh"

namespace shunt {

// Both are NaNs in every float type, and no arithmetic makes them, so real tokens hardly ever need an escape.
constexpr u32 kMarker = 0xffffffff;
constexpr u32 kEscape = 0xfffffffe;

template <u32 kBytes>
SHUNT_INLINE u32 greatestWord(const Vector<kBytes>& data) {
    u32 greatest = 0;
#pragma unroll
    for (u32 word : data.words) greatest = max(greatest, word);
    return greatest;
}

// Shadows lie `kShadow` bytes after their words. What needs no escape can simply be stored, relaxed.
template <u32 kShadow, u32 kBytes>
SHUNT_INLINE void announce(Vector<kBytes> data, u8* address) {
#pragma unroll
    for (u32 i = 0; i < data.kWords; ++i) {
        if (data.words[i] >= kEscape) Vector<4>{data.words[i] & 1}.storeRelaxed(address + kShadow + 4 * i);
        data.words[i] = min(data.words[i], kEscape);
    }
    data.storeRelaxed(address);
}

// For the terms of a sum, to which all NaNs are alike. They need no shadows.
template <u32 kBytes>
SHUNT_INLINE void announceFloats(Vector<kBytes> data, u8* address) {
#pragma unroll
    for (u32& word : data.words) word = min(word, kEscape);
    data.storeRelaxed(address);
}

template <u32 kBytes>
SHUNT_INLINE void restoreMarker(const u8* address) {
    Vector<kBytes> marker;
#pragma unroll
    for (u32& word : marker.words) word = kMarker;
    marker.storeRelaxed(const_cast<u8*>(address));
}

// Vectors are first polled together this many times, which is all that they need unless a peer is late.
constexpr u32 kQuickPolls = 32;

template <u32 kBytes>
SHUNT_INLINE bool awaitMarked(const Signals& signals, u32 peer, const u8* address, Vector<kBytes>& data) {
    return signals.awaitArrival(peer, [&] {
        data.reloadRelaxedIf(true, address);
        return greatestWord(data) != kMarker;
    });
}

// Loads the vectors in the mask `wanted`, all at once, and again until those in `marked` have arrived.
template <u32 kCount, u32 kBytes, typename AddressOf, typename PeerOf>
SHUNT_INLINE bool awaitAllMarked(const Signals& signals, Vector<kBytes> (&data)[kCount], u32 wanted, u32 marked,
                                 AddressOf addressOf, PeerOf peerOf) {
#pragma unroll 1
    while (true) {
        u32 missing = wanted;
#pragma unroll
        for (auto& vector : data) vector = {};
#pragma unroll 1
        for (u32 polls = 0; polls < kQuickPolls; ++polls) {
#pragma unroll
            for (u32 i = 0; i < kCount; ++i) data[i].reloadRelaxedIf(missing >> i & 1, addressOf(i));
            missing = 0;
#pragma unroll
            for (u32 i = 0; i < kCount; ++i) missing |= u32(greatestWord(data[i]) == kMarker) << i;
            missing &= marked;
            if (!SHUNT_RARELY(missing != 0)) return true;
        }
        // The wait with a deadline needs the registers, so everything is loaded again after it.
        const u32 late = __ffs(missing) - 1;
        if (!awaitMarked(signals, peerOf(late), addressOf(late), data[0])) return false;
    }
}

// Overwrites an escape that has arrived with what was sent. False on failure.
template <u32 kShadow>
SHUNT_INLINE bool undoEscape(const Signals& signals, u32 peer, const u8* address) {
    Vector<4> word = {};
    if (!awaitMarked(signals, peer, address + kShadow, word)) return false;
    restoreMarker<4>(address + kShadow);
    Vector<4>{kEscape | word.words[0]}.storeRelaxed(const_cast<u8*>(address));
    return true;
}

} // namespace shunt
