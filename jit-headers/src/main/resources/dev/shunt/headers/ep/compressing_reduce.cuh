// A reduce whose partial sums, and sums of nodes, are compressed. One that never travels is encoded and decoded all the
// same, so that a token's result does not depend on its source rank, or on zero-copy.
#pragma once

#include "ep/reduce.cuh"

namespace shunt::ep {

// Lives in shared memory: workers describe the rows, synchronize, and then all call `run`.
template <typename S>
struct CompressingReduce : Terms<S> {
    // For a codec with a factor for each row.
    u32 partialAmaxes[S::kTileRows * S::kTopK]; // by the partial sum's last term
    u32 sumAmaxes[S::kTileRows];
    u32 tileBegin; // kept here, since a walk takes every register
    u32 tileEnd;

    SHUNT_INLINE void run(Rows rows, const Span<S>& tile, bool aligned, const RowArguments& tensors) {
        const u32 begin = tile.headBytes / Element::kBytes;
        const u32 end = tile.template endElement<kPitch>();
        if constexpr (Codec::kHasFactor) {
            if (threadIdx.x < S::kTileRows * S::kTopK) partialAmaxes[threadIdx.x] = 0;
            if (threadIdx.x < S::kTileRows) sumAmaxes[threadIdx.x] = 0;
            if (threadIdx.x == 0) tileBegin = begin, tileEnd = end;
            runWithAmaxes(rows, aligned, tensors);
        } else {
            walk(aligned, rows, rows == Rows::kTokens ? kTokens : kWire, begin, end, tensors);
        }
    }

private:
    using Element = typename S::Element;
    using Codec = typename S::Codec;
    using Payload = typename Codec::Payload;
    using Code = quant::Code<Payload>;

    // Rows are taken as padded to what a warp encodes, so that its lanes always take the same branches.
    static constexpr u32 kPitch = roundUp(S::kHidden, kWarpSize* kOctet);

    // Amaxes take walks of their own, over few enough rows that the next walk finds them in L2.
    static constexpr u32 kCachedRows = ceilDiv(96 * 1024, S::kRowBytes);

    // As many as there are registers for.
    static constexpr bool kHasRoom =
        Codec::kHasFactor ? __CUDA_ARCH__ >= 890 && !S::kMultiNode : __CUDA_ARCH__ < 1000 || !S::kExtended;
    static constexpr u32 kMostInFlight = !kHasRoom ? 1 : (Element::kBytes == 4 ? 2 : 3) - (Codec::kHasFactor ? 1 : 0);

    // What a walk makes.
    enum Sink : u32 { kPartialAmaxes, kSumAmaxes, kWire, kTokens, kSinks };

    // An octet of a term. Both kinds of term take the same loads, since a branch would make each wait for the last.
    struct Packet {
        Octet<Element> data; // of a compressed row, the 16 bytes that hold the octet
        u32 scale;
        u32 factor;

        template <bool kAligned>
        static SHUNT_INLINE Packet load(bool wanted, bool compressed, const u8* row, u32 column) {
            // Before sm_90 there is no register to spare for the policy that keeps data.
            constexpr Reuse kKept = __CUDA_ARCH__ >= 900 ? Reuse::kSoon : Reuse::kUnsaid;
            constexpr Reuse kReuse = Codec::kHasFactor ? kKept : Reuse::kNone;
            const bool inRow = wanted && column < S::kHidden;
            const int count = !inRow ? 0 : compressed ? kOctet : S::kHidden - column;
            const u32 offset = compressed ? payloadOffset(column) / 16 * 16 : column * Element::kBytes;
            return {Octet<Element>::template load<kAligned, kReuse>(count, row + offset),
                    Vector<Codec::kScaleBytes>::template loadIf<kKept>(inRow && compressed, row + scaleOffset(column))
                        .words[0],
                    Codec::kHasFactor ? Vector<4>::loadIf<kKept>(wanted && compressed, row + S::kFactorOffset).words[0]
                                      : 0};
        }

        SHUNT_INLINE Code code(u32 column) const {
            constexpr u32 kWords = Octet<Payload>::kWords;
            Code code = {{}, scale, __uint_as_float(factor)};
#pragma unroll
            for (u32 word = 0; word < 4; ++word) {
                if (word / kWords == column / kOctet % (4 / kWords))
                    code.payload.words[word % kWords] = data.words[word];
            }
            return code;
        }
    };

    static SHUNT_INLINE u32 payloadOffset(u32 column) {
        return column / kOctet * Octet<Payload>::kBytes;
    }

    static SHUNT_INLINE u32 scaleOffset(u32 column) {
        return S::kScalesOffset + column / Codec::kBlock * Codec::kScaleBytes;
    }

    static SHUNT_INLINE void send(const Code& code, u8* row, u32 column) {
        if (column >= S::kHidden) return;
        code.payload.template store<true, Reuse::kSoon>(kOctet, row + payloadOffset(column));
        if (column % Codec::kBlock == 0) Vector<Codec::kScaleBytes>{code.scale}.store(row + scaleOffset(column));
        if (Codec::kHasFactor && column == 0) Vector<4>{__float_as_uint(code.factor)}.store(row + S::kFactorOffset);
    }

    static SHUNT_INLINE void raise(u32& amax, const Floats& values) {
        const float ofWarp = quant::amaxAcross<kWarpSize>(quant::amaxOf(values));
        if (laneIndex() == 0) atomicMax(&amax, __float_as_uint(ofWarp));
    }

    static SHUNT_INLINE Code encode(const Floats& values, const u32& amax) {
        return Codec::encode(values, Codec::kHasFactor ? __uint_as_float(amax) : 0);
    }

    static SHUNT_INLINE void addDecoded(const Code& code, Floats& sum) {
        Floats values;
        Codec::decode(code, values);
#pragma unroll
        for (float& value : values) value = quant::saturate<Element>(value);
        roundTo<Element>(values);
#pragma unroll
        for (u32 i = 0; i < kOctet; ++i) sum[i] += values[i];
    }

    SHUNT_INLINE void runWithAmaxes(Rows rows, bool aligned, const RowArguments& tensors) {
#pragma unroll 1
        for (u32 turn = 0;; ++turn) {
            const Sink sink = Sink(turn % kSinks);
            const bool needed = rows == Rows::kTokens
                                    ? sink == kPartialAmaxes || sink == kTokens
                                    : sink != kTokens && (sink != kPartialAmaxes || rows != Rows::kPartials);
            if (!needed) continue;
            syncWorkers();
            const u32 from = turn / kSinks * kCachedRows * kPitch;
            if (from >= tileEnd) return;
            // An amax is of the whole row, even if another block writes part of it.
            const bool whole = sink == kPartialAmaxes || sink == kSumAmaxes;
            walk(aligned, rows, sink, whole ? from : max(from, tileBegin),
                 min(from + kCachedRows * kPitch, whole ? roundUp(tileEnd, kPitch) : tileEnd), tensors);
        }
    }

    SHUNT_INLINE void walk(bool aligned, Rows rows, Sink sink, u32 begin, u32 end, const RowArguments& tensors) {
        if (aligned && S::kHidden % kOctet == 0) {
            walk<true, kMostInFlight>(rows == Rows::kPartials, sink, begin, end, tensors);
        } else {
            walk<false, 1>(rows == Rows::kPartials, sink, begin, end, tensors);
        }
    }

    template <bool kAligned, u32 kInFlight>
    SHUNT_INLINE void walk(bool ofPartials, Sink sink, u32 begin, u32 end, const RowArguments& tensors) {
        TermCursor<S, kPitch, kWorkers * kOctet> adding(begin + threadIdx.x * kOctet);
        auto loading = adding;
        const u32 skipped = Term::kAbsent | (sink == kPartialAmaxes ? Term::kWholePartial : 0);
        const auto loadNext = [&] {
            const Term& term = this->terms[loading.term];
            const u32 flags = loading.at < end ? term.flags : Term::kAbsent | Term::kEndsRow;
            const u32 column = loading.offset();
            loading.pass(flags);
            return Packet::template load<kAligned>(!(flags & skipped), flags & Term::kWholePartial, term.row, column);
        };

        Floats partial = {}, total = {};
        Packet packets[kInFlight];
#pragma unroll
        for (u32 i = 0; i < kInFlight; ++i) packets[i] = loadNext();
        while (adding.at < end) {
#pragma unroll
            for (u32 i = 0; i < kInFlight && adding.at < end; ++i) {
                const u32 flags = this->terms[adding.term].flags;
                Code code = packets[i].code(adding.offset());
                if (!(flags & (Term::kWholePartial | Term::kAbsent))) {
                    Floats values;
                    packets[i].data.unpack(values);
                    const float weight = this->terms[adding.term].weight;
#pragma unroll
                    for (u32 j = 0; j < kOctet; ++j) partial[j] = fmaf(weight, values[j], partial[j]);
                }
                if (flags & Term::kEndsPartial) endPartial(sink, partial, partialAmaxes[adding.term], code);
                if ((flags & (Term::kWholePartial | Term::kEndsPartial)) && sink != kPartialAmaxes)
                    addDecoded(code, total);
                if ((flags & Term::kEndsRow) && sink != kPartialAmaxes) {
                    Floats sum;
#pragma unroll
                    for (u32 j = 0; j < kOctet; ++j) {
                        sum[j] = ofPartials ? partial[j] : total[j];
                        partial[j] = total[j] = 0;
                    }
                    endRow<kAligned>(sink, sum, adding.row(), adding.offset(), tensors);
                }
                adding.pass(flags);
                packets[i] = loadNext();
            }
        }
    }

    static SHUNT_INLINE void endPartial(Sink sink, Floats& partial, u32& amax, Code& code) {
        roundTo<Element>(partial);
        if (sink == kPartialAmaxes) {
            raise(amax, partial);
        } else {
            code = encode(partial, amax);
        }
#pragma unroll
        for (float& value : partial) value = 0;
    }

    template <bool kAligned>
    SHUNT_INLINE void endRow(Sink sink, Floats& sum, u32 row, u32 column, const RowArguments& tensors) {
        if (S::kExtended && sink == kTokens)
            return runEpilogue<Element, kOctet>(tensors, sum, this->to[row] + column * Element::kBytes,
                                                S::kHidden - column);
        const auto rounded = Octet<Element>::of(sum);
        if (sink == kTokens) {
            u8* address = this->to[row] + column * Element::kBytes;
            return rounded.template store<kAligned, Reuse::kNone>(S::kHidden - column, address);
        }
        rounded.unpack(sum);
        if (sink == kSumAmaxes) {
            raise(sumAmaxes[row], sum);
        } else {
            send(encode(sum, sumAmaxes[row]), this->to[row], column);
        }
    }
};

template <typename S>
using ReduceFor = Conditional<S::kCompresses, CompressingReduce<S>, Reduce<S>>;

} // namespace shunt::ep
