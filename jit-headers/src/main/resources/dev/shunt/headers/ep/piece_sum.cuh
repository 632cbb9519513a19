// A warp's FP32 sum of one piece of a row whose partial sums are compressed. A lane has `kOctets` neighbouring octets,
// which share a scale. The whole warp makes every call, with the same terms, so their bookkeeping is paid once a piece.
#pragma once

#include "ep/epilogue.cuh"
#include "ep/terms.cuh"

namespace shunt::ep {

template <typename S, u32 kOctets, bool kAligned>
struct PieceSum {
    static constexpr u32 kColumns = kWarpSize * kOctets * kOctet;

    // The sum as it is before it is encoded.
    struct Rounded {
        Octet<typename S::Element> octets[kOctets];
        float amax; // of this lane's

        SHUNT_INLINE u32 amaxOfPiece() const { return __float_as_uint(quant::amaxAcross<kWarpSize>(amax)); }

        SHUNT_INLINE void raise(u32& rowAmax) const {
            const u32 ofPiece = amaxOfPiece();
            if (laneIndex() == 0) atomicMax(&rowAmax, ofPiece);
        }
    };

    SHUNT_INLINE explicit PieceSum(u32 firstColumn) : column(firstColumn + laneIndex() * kOctets * kOctet) {}

    SHUNT_INLINE void clear() {
#pragma unroll
        for (u32 i = 0; i < kOctets * kOctet; ++i) values[i / kOctet][i % kOctet] = 0;
    }

    // Becomes the sum of the experts' rows of one partial sum, and moves `term` past them. Returns the flags of the
    // last.
    template <bool kInPairs>
    SHUNT_INLINE u32 weigh(const Term*& term) {
        clear();
        // The first pair is apart from the loop, so that the zeros take no instructions.
        u32 flags = kInPairs ? addWeighted<kInPairs, true>(term) : 0;
#pragma unroll 1
        while (!endsPartial(flags)) flags = addWeighted<kInPairs, !kInPairs>(term);
        return flags;
    }

    // Adds up to `kTogether` compressed partial sums, of which `term` is the first. Otherwise as above.
    template <u32 kTogether>
    SHUNT_INLINE u32 addCompressed(const Term*& term) {
        // Find how many follow one another, a lane each.
        const u32 own = term[min(laneIndex(), kTogether - 1)].flags;
        const u32 stops = __ballot_sync(kWholeWarp, !(own & Term::kWholePartial)) |
                          __ballot_sync(kWholeWarp, own & Term::kEndsRow) << 1 | 1 << kTogether;
        const u32 count = lowestBit(stops);

        // Load them all. That even the first is decoded behind a branch keeps ptxas from putting the others off.
        Code codes[kTogether];
#pragma unroll
        for (u32 t = 0; t < kTogether; ++t) codes[t] = loadCode(t < count, term[t].row);
#pragma unroll
        for (u32 t = 0; t < kTogether && t < count; ++t) addDecoded(codes[t]);
        if constexpr (S::kDiscardsPartials && kAligned) discardStaged(term, count);
        term += count;
        return term[-1].flags;
    }

    SHUNT_INLINE Rounded rounded() const {
        Rounded result;
#pragma unroll
        for (u32 i = 0; i < kOctets; ++i) result.octets[i] = Octet<Element>::of(values[i]);
        result.amax = quant::amaxOf(result.octets);
        return result;
    }

    // Adds a partial sum that was made here, as if it had been sent.
    SHUNT_INLINE void addAsSent(const Rounded& partial, const u32& rowAmax) {
        addDecoded(Codec::encode(partial.octets, partial.amax, Codec::factorFor(__uint_as_float(rowAmax))));
    }

    SHUNT_INLINE void send(const Rounded& sum, u8* row, const u32& rowAmax) const {
        const Code code = Codec::encode(sum.octets, sum.amax, Codec::factorFor(__uint_as_float(rowAmax)));
        if (countOf(0) <= 0) return;
        code.payload.template store<kSent>(row + payloadOffset());
        if (column % Codec::kBlock == 0) Scale{code.scale}.store(row + scaleOffset());
        if (Codec::kHasFactor && column == 0) Vector<4>{__float_as_uint(code.factor)}.store(row + S::kFactorOffset);
    }

    SHUNT_INLINE void storeToken(u8* row, const RowArguments& tensors) {
#pragma unroll
        for (u32 i = 0; i < kOctets; ++i) {
            u8* address = row + column * Element::kBytes + i * Octet<Element>::kBytes;
            if constexpr (S::kExtended) {
                runEpilogue<Element, kOctet>(tensors, values[i], address, countOf(i));
            } else {
                Octet<Element>::of(values[i]).template store<kAligned, Reuse::kNone>(countOf(i), address);
            }
        }
    }

private:
    using Element = typename S::Element;
    using Octets = Octet<Element>[kOctets];
    using Codec = typename S::Codec;
    using Code = quant::Code<typename Codec::Payload, kOctets>;
    using Scale = Vector<Codec::kScaleBytes>;

    // A codec with a factor may read its terms twice. Before sm_90 there is no register for the policy that keeps data.
    static constexpr Reuse kKept = __CUDA_ARCH__ >= 900 ? Reuse::kSoon : Reuse::kUnsaid;
    static constexpr Reuse kRead = kOctets > 1 ? Reuse::kLast : Codec::kHasFactor ? kKept : Reuse::kNone;

    static constexpr Reuse kSent = S::kDiscardsPartials ? Reuse::kOnce : Reuse::kSoon;

    u32 column; // of this lane's first octet
    Floats values[kOctets];

    static SHUNT_INLINE bool endsPartial(u32 flags) {
        return flags & (Term::kEndsPartial | Term::kEndsRow);
    }

    // How many elements the row has from this lane's octet on, which may be none.
    SHUNT_INLINE int countOf(u32 octet) const {
        return S::kHidden % S::kPieceColumns == 0 ? kOctet : S::kHidden - column - octet * kOctet;
    }

    SHUNT_INLINE u32 payloadOffset() const {
        return column / kOctet * Codec::Payload::kBits;
    }

    SHUNT_INLINE u32 scaleOffset() const {
        return S::kScalesOffset + column / Codec::kBlock * Codec::kScaleBytes;
    }

    SHUNT_INLINE void load(bool wanted, const u8* row, Octets& data) const {
#pragma unroll
        for (u32 i = 0; i < kOctets; ++i) {
            data[i] = Octet<Element>::template load<kAligned, kRead>(
                wanted ? countOf(i) : 0, row + column * Element::kBytes + i * Octet<Element>::kBytes);
        }
    }

    // A lane past the row's end needs the factor too, or its zeros would decode to NaNs and spoil the sum's amax.
    SHUNT_INLINE Code loadCode(bool wanted, const u8* row) const {
        const u32 factor = Codec::kHasFactor ? Vector<4>::loadIf<kKept>(wanted, row + S::kFactorOffset).words[0] : 0;
        const bool inRow = wanted && countOf(0) > 0;
        return {Code::Data::template loadIf<Reuse::kNone>(inRow, row + payloadOffset()),
                Scale::template loadIf<kKept>(inRow, row + scaleOffset()).words[0], __uint_as_float(factor)};
    }

    // Once the warp has added this piece of some terms. A lane takes a line.
    SHUNT_INLINE void discardStaged(const Term* terms, u32 count) const {
        constexpr u32 kLines = kColumns * Codec::Payload::kBits / 8 / kLineBytes;
        const Term term = terms[min(laneIndex() / kLines, count - 1)];
        __syncwarp();
        if (laneIndex() / kLines < count && (term.flags & Term::kStaged))
            discardLine(term.row +
                        (payloadOffset() / (kLines * kLineBytes) * kLines + laneIndex() % kLines) * kLineBytes);
    }

    // One row, or two.
    template <bool kInPairs, bool kMayBeAbsent>
    SHUNT_INLINE u32 addWeighted(const Term*& term) {
        const Term first = *term++;
        Octets ofFirst, ofSecond;
        load(!(kMayBeAbsent && (first.flags & Term::kAbsent)), first.row, ofFirst);
        if (!kInPairs || endsPartial(first.flags)) {
            addProducts(ofFirst, first.weight);
            return first.flags;
        }
        const Term second = *term++;
        load(true, second.row, ofSecond);
        addProducts(ofFirst, first.weight);
        addProducts(ofSecond, second.weight);
        return second.flags;
    }

    SHUNT_INLINE void addProducts(const Octets& data, float weight) {
#pragma unroll
        for (u32 octet = 0; octet < kOctets; ++octet) {
            Floats factors;
            data[octet].unpack(factors);
#pragma unroll
            for (u32 i = 0; i < kOctet; ++i) values[octet][i] = fmaf(weight, factors[i], values[octet][i]);
        }
    }

    SHUNT_INLINE void addDecoded(const Code& code) {
#pragma unroll
        for (u32 octet = 0; octet < kOctets; ++octet) {
            Floats decoded;
            Codec::template decode<Element>(code, octet).unpack(decoded);
#pragma unroll
            for (u32 i = 0; i < kOctet; ++i) values[octet][i] += decoded[i];
        }
    }
};

} // namespace shunt::ep
