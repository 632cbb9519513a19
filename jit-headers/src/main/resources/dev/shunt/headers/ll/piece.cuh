// The part of a row that one warp moves in dispatch: a few vectors a lane, and at most one word of scales. It is read
// once, into registers, and then written to each destination that a lane of the warp names.
#pragma once

#include "comm/marked.cuh"
#include "ep/row_scales.cuh"
#include "ll/step.cuh"

namespace shunt::ll {

struct Target {
    u8* row = nullptr;     // null if this lane names none
    u8* scales = nullptr;  // null if it does not want them
    bool inOutput = false; // this rank's own, whose scales have the caller's layout

    template <typename S>
    static SHUNT_INLINE Target onWire(u8* row) {
        return {row, S::kScaled ? row + S::kScalesOffset : nullptr};
    }

    template <typename S>
    static SHUNT_INLINE Target ofSlot(const RowArguments& tensors, u32 slot) {
        return {tensors.output + u64(slot) * S::kRowBytes, tensors.scalesOf<S>(slot), true};
    }
};

// For a whole warp: gives `action` each address that a lane names, with that lane.
template <typename Action>
SHUNT_INLINE void forEachTarget(u8* own, Action action) {
#pragma unroll 1
    for (u32 lanes = __ballot_sync(kWholeWarp, own != nullptr); lanes != 0;) {
        const u32 lane = 31 - __clz(lanes);
        lanes ^= 1u << lane;
        action(lane, reinterpret_cast<u8*>(__shfl_sync(kWholeWarp, u64(own), lane)));
    }
}

// For a whole warp: all the scales of a row that is in the output already. Nothing hides their latency, so they are
// read together.
template <typename S>
SHUNT_INLINE void copyScales(const RowArguments& tensors, const Source<S>& from, const Target& own) {
    constexpr u32 kWords = RowScales<S>::kWords;
    constexpr u32 kInFlight = lesserOf(ceilDiv(kWords, kWarpSize), S::kHasRoom ? 4 : 1);
#pragma unroll 1
    for (u32 first = 0; first < kWords; first += kInFlight * kWarpSize) {
        const auto word = [&](u32 i) { return first + i * kWarpSize + laneIndex(); };
        u32 bits[kInFlight];
#pragma unroll
        for (u32 i = 0; i < kInFlight; ++i) bits[i] = RowScales<S>(from, tensors).loadWord(min(word(i), kWords - 1));
#pragma unroll 1
        for (u32 i = 0; i < kInFlight; ++i) {
            forEachTarget(own.scales, [&](u32, u8* scales) {
                if (word(i) < kWords) RowScales<S>(scales, true, tensors.outputScales).storeWord(word(i), bits[0]);
            });
#pragma unroll
            for (u32 later = 1; later < kInFlight; ++later) bits[later - 1] = bits[later];
        }
    }
}

template <typename S>
__host__ __device__ constexpr u32 scaleWordsOf() {
    if constexpr (S::kScaled) return RowScales<S>::kWords;
    return 0;
}

// A row with many scales needs several pieces for those, and its payload is then spread over all of them.
template <typename S>
__host__ __device__ constexpr u32 usefulVectors(u32 most) {
    const u32 lanes = roundUp(scaleWordsOf<S>(), kWarpSize);
    return lanes <= kWarpSize ? most : lesserOf(most, ceilDiv(S::kRowBytes, lanes * S::kVectorBytes));
}

// With `kAligned`, the caller has checked that every address suits a vector, which leaves registers for more of them.
template <typename S, u32 kVectors, bool kAligned = false, u32 kBytes = S::kVectorBytes>
struct Piece {
    static constexpr u32 kStride = kWarpSize * kBytes;
    static constexpr u32 kPieceBytes = kVectors * kStride;
    static constexpr u32 kPerRow = greaterOf(ceilDiv(S::kRowBytes, kPieceBytes), ceilDiv(scaleWordsOf<S>(), kWarpSize));
    static constexpr u32 kWordsPerPiece = ceilDiv(scaleWordsOf<S>(), kPerRow);

    u32 offset; // of this lane's first vector
    u32 word;   // its word of scales, or a greater number than any
    Vector<kBytes> data[kVectors];
    Vector<4> scales;

    SHUNT_INLINE explicit Piece(u32 index)
        : offset(index * kPieceBytes + laneIndex() * kBytes),
          word(S::kScaled && laneIndex() < greaterOf(kWordsPerPiece, 1) ? index * kWordsPerPiece + laneIndex() : ~0u) {}

    template <Reuse kRead = Reuse::kUnsaid>
    SHUNT_INLINE void load(const RowArguments& tensors, const Source<S>& from) {
        if (!kAligned && SHUNT_RARELY(u64(from.row) % kBytes != 0)) {
#pragma unroll
            for (u32 i = 0; i < kVectors; ++i)
                data[i] = Vector<kBytes>::template loadInUnits<kUnit>(in(from.row, i), bytesOf(i));
        } else {
#pragma unroll
            for (u32 i = 0; i < kVectors; ++i)
                data[i] = Vector<kBytes>::template loadIf<kRead>(has(i), in(from.row, i));
        }
        if constexpr (S::kScaled) scales = {hasWord() ? RowScales<S>(from, tensors).loadWord(word) : 0};
    }

    // A first look at a marked row.
    SHUNT_INLINE void peek(const u8* row) {
        scales = {};
        if (S::kScaled) scales.reloadRelaxedIf(hasWord(), wordIn(row));
#pragma unroll
        for (u32 i = 0; i < kVectors; ++i) (data[i] = {}).reloadRelaxedIf(has(i), in(row, i));
    }

    // After that: waits for the row, and restores its markers. False on failure.
    SHUNT_INLINE bool take(const Step<S>& step, u32 source, const u8* row) {
        // A wait with a deadline needs the registers, so the piece is read again after each, even one that failed.
        bool sound = true;
#pragma unroll 1
        for (u32 polls = 0; greatest() == kMarker && sound; ++polls) {
            Vector<4> late = {};
            if (SHUNT_RARELY(polls >= kQuickPolls))
                sound = awaitMarked(step.signals, source, firstOf(wordsThatAre(kMarker), row), late);
            peek(row);
        }
        if (SHUNT_RARELY(greatest() == kEscape)) {
#pragma unroll 1
            for (u32 escapes = wordsThatAre(kEscape); escapes != 0 && sound; escapes &= escapes - 1)
                sound = undoEscape<S::kWireBytes>(step.signals, source, firstOf(escapes, row));
            peek(row);
        }
#pragma unroll
        for (u32 i = 0; i < kVectors; ++i) {
            if (has(i)) restoreMarker<kBytes>(in(row, i));
        }
        if (hasWord()) restoreMarker<4>(wordIn(row));
        return sound;
    }

    // For the whole warp. With `marked`, the targets on the wire announce themselves.
    template <Reuse kWritten>
    SHUNT_INLINE void store(const RowArguments& tensors, const Target& own, bool marked = false) const {
        const u32 announced = S::kMarks && marked ? __ballot_sync(kWholeWarp, !own.inOutput) : 0;
        const bool careful =
            S::kRowBytes % kBytes != 0 || u64(own.row) % kBytes != 0 || (S::kMarks && marked && greatest() >= kEscape);
        if (!kAligned && SHUNT_RARELY(__any_sync(kWholeWarp, careful))) {
            forEachTarget(own.row, [&](u32 lane, u8* row) { storeWithCare(row, announced >> lane & 1); });
        } else if (S::kMarks && marked) {
            forEachTarget(own.row, [&](u32, u8* row) {
#pragma unroll
                for (u32 i = 0; i < kVectors; ++i) {
                    if constexpr (S::kMarks) {
                        if (has(i)) data[i].storeRelaxed(in(row, i));
                    }
                }
            });
        } else {
            forEachTarget(own.row, [&](u32, u8* row) {
#pragma unroll
                for (u32 i = 0; i < kVectors; ++i) {
                    if (has(i)) data[i].template store<kWritten>(in(row, i));
                }
            });
        }
        if constexpr (S::kScaled) {
            const u32 inOutput = __ballot_sync(kWholeWarp, own.inOutput);
            forEachTarget(own.scales, [&](u32 lane, u8* first) {
                const RowScales<S> theirs(first, inOutput >> lane & 1, tensors.outputScales);
                if (!hasWord()) return;
                announced >> lane & 1 ? announce<S::kWireBytes>(scales, first + 4 * word)
                                      : theirs.storeWord(word, scales.words[0]);
            });
        }
    }

    SHUNT_INLINE u32 at(u32 vector) const {
        return offset + vector * kStride;
    }

    // Apart from `at`, so that the vectors share one address register.
    template <typename Byte>
    SHUNT_INLINE Byte* in(Byte* row, u32 vector) const {
        return row + offset + vector * kStride;
    }

    SHUNT_INLINE bool has(u32 vector) const {
        return (kPerRow - 1) * kPieceBytes + (vector + 1) * kStride <= S::kRowBytes || at(vector) < S::kRowBytes;
    }

private:
    static constexpr u32 kUnit = lesserOf(S::kUnitBytes, kBytes);
    static constexpr u32 kPerVector = Vector<kBytes>::kWords;
    static constexpr u32 kWords = kVectors * kPerVector;

    SHUNT_INLINE bool hasWord() const {
        return S::kScaled && word < scaleWordsOf<S>();
    }

    SHUNT_INLINE u32 greatest() const {
        u32 most = S::kScaled ? scales.words[0] : 0;
#pragma unroll
        for (const auto& vector : data) most = max(most, greatestWord(vector));
        return most;
    }

    SHUNT_INLINE const u8* wordIn(const u8* wireRow) const {
        return wireRow + S::kScalesOffset + 4 * word;
    }

    // A mask of this lane's words, with the scales last.
    SHUNT_INLINE u32 wordsThatAre(u32 value) const {
        u32 mask = u32(S::kScaled && scales.words[0] == value) << kWords;
#pragma unroll
        for (u32 i = 0; i < kWords; ++i) mask |= u32(data[i / kPerVector].words[i % kPerVector] == value) << i;
        return mask;
    }

    SHUNT_INLINE const u8* firstOf(u32 mask, const u8* wireRow) const {
        const u32 i = __ffs(mask) - 1;
        return i == kWords ? wordIn(wireRow) : in(wireRow, i / kPerVector) + i % kPerVector * 4;
    }

    // How much of a vector lies in the row; it may be more than all, or negative.
    SHUNT_INLINE int bytesOf(u32 vector) const {
        return S::kRowBytes % kBytes != 0 ? S::kRowBytes - at(vector) : has(vector) ? kBytes : 0;
    }

    SHUNT_INLINE void storeWithCare(u8* row, bool announced) const {
#pragma unroll
        for (u32 i = 0; i < kVectors; ++i) {
            if constexpr (S::kMarks) {
                if (announced && has(i)) announce<S::kWireBytes>(data[i], in(row, i));
            }
            if (!announced) data[i].template storeInUnits<kUnit>(in(row, i), bytesOf(i));
        }
    }
};

// A piece of a token that is quantized as it is read. A lane's vectors are octets of the payload.
template <typename S, u32 kVectors>
struct QuantizingPiece : Piece<S, kVectors, false, S::Payload::kBits> {
    SHUNT_INLINE explicit QuantizingPiece(u32 index) : Piece<S, kVectors, false, S::Payload::kBits>(index) {
        constexpr u32 kKeepers = kVectors / kWordVectors;
        if constexpr (S::kScalesRows) {
            this->word = index * kWarpSize + laneIndex();
        } else {
            const u32 word = (index * kKeepers + laneInWord()) * (kWarpSize / kWordLanes) + laneIndex() / kWordLanes;
            this->word = laneInWord() < kKeepers ? word : ~0u;
        }
    }

    SHUNT_INLINE void load(const RowArguments& tensors, const Source<S>& from, float rowAmax = 0) {
        using Element = typename S::Element;
        Octet<Element> octets[kVectors];
        if (S::kHidden % kOctet == 0 && !SHUNT_RARELY(!S::isAligned(from.row))) {
            read<16>(from.row, octets);
        } else {
            read<Element::kBytes>(from.row, octets);
        }
        this->scales = {};
#pragma unroll
        for (u32 i = 0; i < kVectors; ++i) {
            const auto scale = S::scaleFor(octets[i], rowAmax, tensors.givenScale);
            const auto payload = quant::quantize(octets[i], scale);
#pragma unroll
            for (u32 j = 0; j < payload.kWords; ++j) this->data[i].words[j] = payload.words[j];
            keepScale(i, scale.stored);
        }
    }

private:
    // A word of scales is for the octets of some lanes of one vector, or of all lanes of two. One of those lanes keeps
    // it.
    static constexpr u32 kBlockLanes = lesserOf(S::Blocks::kColumns / kOctet, kWarpSize);
    static constexpr u32 kWordLanes = lesserOf(kBlockLanes * RowScales<S>::kPerWord, kWarpSize);
    static constexpr u32 kWordVectors = kBlockLanes * RowScales<S>::kPerWord / kWordLanes;
    static constexpr u32 kPerByte = 8 / S::Payload::kBits;
    static_assert(kVectors % kWordVectors == 0 && kVectors <= kWordLanes);

    static SHUNT_INLINE u32 laneInWord() {
        return laneIndex() % kWordLanes;
    }

    SHUNT_INLINE void keepScale(u32 vector, u32 stored) {
        u32 word = stored << (vector % kWordVectors * kWordLanes + laneInWord()) / kBlockLanes * 8;
#pragma unroll
        for (u32 lanes = kBlockLanes; lanes < kWordLanes; lanes *= 2) word |= __shfl_xor_sync(kWholeWarp, word, lanes);
        if (laneInWord() == vector / kWordVectors) this->scales.words[0] |= word;
    }

    // Elements past the row's end are zero.
    template <u32 kUnit, typename Element>
    SHUNT_INLINE void read(const u8* row, Octet<Element> (&octets)[kVectors]) const {
        constexpr u32 kWidening = kPerByte * Element::kBytes;
        const u8* first = row + this->offset * kWidening;
#pragma unroll
        for (u32 i = 0; i < kVectors; ++i) {
#pragma unroll
            for (u32 word = 0; word < Octet<Element>::kWords; word += 4) {
                const int bytes = S::kInputBytes - this->at(i) * kWidening - 4 * word;
                const auto part =
                    Vector<16>::loadInUnits<kUnit>(first + i * this->kStride * kWidening + 4 * word, bytes);
#pragma unroll
                for (u32 j = 0; j < 4; ++j) octets[i].words[word + j] = part.words[j];
            }
        }
    }
};

// Of the caller's token.
template <typename S>
using InputPiece = Conditional<S::kQuantizes, QuantizingPiece<S, S::kHasRoom ? 4 : 2>, Piece<S, 4>>;

} // namespace shunt::ll
