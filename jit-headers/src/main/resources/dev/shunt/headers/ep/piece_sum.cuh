// A warp's FP32 sum of one piece of a row whose partial sums are compressed. A lane has `kOctets` octets, a warp's
// width apart. The whole warp makes every call, with the same terms, so their bookkeeping is paid once a piece.
#pragma once

#include "ep/epilogue.cuh"
#include "ep/terms.cuh"

namespace shunt::ep {

template <typename S, u32 kOctets, bool kAligned>
struct PieceSum {
    static constexpr u32 kStride = kWarpSize * kOctet;
    static constexpr u32 kColumns = kOctets * kStride;

    u32 column; // of this lane's first octet
    Floats values[kOctets] = {};

    // Adds the experts' rows of one partial sum, and moves `term` past them. Returns the flags of the last.
    template <u32 kTogether>
    SHUNT_INLINE u32 addWeighted(const Term*& term) {
        constexpr u32 kEnds = Term::kEndsPartial | Term::kEndsRow;
        u32 flags;
#pragma unroll 1
        do {
            Octet<Element> data[kTogether][kOctets];
            bool wanted[kTogether];
            const Term* first = term;
#pragma unroll
            for (u32 t = 0; t < kTogether; ++t) {
                wanted[t] = t == 0 || !(flags & kEnds);
                if (wanted[t]) flags = term++->flags;
                load(wanted[t] && !(t == 0 && (flags & Term::kAbsent)), term[-1].row, data[t]);
            }
#pragma unroll
            for (u32 t = 0; t < kTogether; ++t) {
                if (!wanted[t]) break;
#pragma unroll
                for (u32 i = 0; i < kOctets; ++i) addProducts(data[t][i], first[t].weight, values[i]);
            }
        } while (!(flags & kEnds));
        return flags;
    }

    // The same for up to `kTogether` compressed partial sums, of which `term` is the first.
    template <u32 kTogether>
    SHUNT_INLINE u32 addCompressed(const Term*& term) {
        Code codes[kTogether][kOctets];
        bool wanted[kTogether];
        u32 flags;
#pragma unroll
        for (u32 t = 0; t < kTogether; ++t) {
            wanted[t] = t == 0 || (!(flags & Term::kEndsRow) && (term->flags & Term::kWholePartial));
            if (wanted[t]) flags = term++->flags;
            load(wanted[t], term[-1].row, codes[t]);
        }
#pragma unroll
        for (u32 t = 0; t < kTogether; ++t) {
            if (!wanted[t]) break;
#pragma unroll
            for (u32 i = 0; i < kOctets; ++i) addDecoded(codes[t][i], values[i]);
        }
        return flags;
    }

    // The sum as it is before it is encoded.
    struct Rounded {
        Octet<typename S::Element> octets[kOctets];

        SHUNT_INLINE void raise(u32& rowAmax) const {
            quant::Amax<typename S::Element> amax;
#pragma unroll
            for (const auto& octet : octets) amax.add(octet);
            const float ofWarp = quant::amaxAcross<kWarpSize>(amax.value());
            if (laneIndex() == 0) atomicMax(&rowAmax, __float_as_uint(ofWarp));
        }
    };

    SHUNT_INLINE Rounded rounded() const {
        Rounded result;
#pragma unroll
        for (u32 i = 0; i < kOctets; ++i) result.octets[i] = Octet<Element>::of(values[i]);
        return result;
    }

    // Adds a partial sum that was made here, as if it had been sent.
    SHUNT_INLINE void addAsSent(const Rounded& partial, const u32& rowAmax) {
        const float factor = Codec::factorFor(__uint_as_float(rowAmax));
#pragma unroll
        for (u32 i = 0; i < kOctets; ++i) addDecoded(Codec::encode(partial.octets[i], factor), values[i]);
    }

    SHUNT_INLINE void send(const Rounded& sum, u8* row, const u32& rowAmax) const {
        const float factor = Codec::factorFor(__uint_as_float(rowAmax));
#pragma unroll
        for (u32 i = 0; i < kOctets; ++i) {
            const Code code = Codec::encode(sum.octets[i], factor);
            if (countOf(i) <= 0) continue;
            code.payload.template store<true, kSent>(kOctet, row + payloadOffset() + i * kPayloadStride);
            if (column % Codec::kBlock == 0) Scale{code.scale}.store(row + scaleOffset() + i * kScaleStride);
        }
        if (Codec::kHasFactor && column == 0) Vector<4>{__float_as_uint(factor)}.store(row + S::kFactorOffset);
    }

    SHUNT_INLINE void storeToken(u8* row, const RowArguments& tensors) {
#pragma unroll
        for (u32 i = 0; i < kOctets; ++i) {
            u8* address = row + column * Element::kBytes + i * kStride * Element::kBytes;
            if constexpr (S::kExtended) {
                runEpilogue<Element, kOctet>(tensors, values[i], address, countOf(i));
            } else {
                Octet<Element>::of(values[i]).template store<kAligned, Reuse::kNone>(countOf(i), address);
            }
        }
    }

private:
    using Element = typename S::Element;
    using Codec = typename S::Codec;
    using Payload = Octet<typename Codec::Payload>;
    using Code = quant::Code<typename Codec::Payload>;
    using Scale = Vector<Codec::kScaleBytes>;

    static constexpr u32 kPayloadStride = kWarpSize * Payload::kBytes;
    static constexpr u32 kScaleStride = kStride / Codec::kBlock * Codec::kScaleBytes;

    // A codec with a factor reads its terms twice. Before sm_90 there is no register for the policy that keeps data.
    static constexpr Reuse kKept = __CUDA_ARCH__ >= 900 ? Reuse::kSoon : Reuse::kUnsaid;
    static constexpr Reuse kRead = Codec::kHasFactor ? kKept : Reuse::kNone;

    static constexpr Reuse kSent = S::kDiscardsPartials ? Reuse::kOnce : Reuse::kSoon;

    // How many elements the row has from this lane's octet on, which may be none.
    SHUNT_INLINE int countOf(u32 octet) const {
        return S::kHidden % S::kPieceColumns == 0 ? kOctet : S::kHidden - column - octet * kStride;
    }

    SHUNT_INLINE u32 payloadOffset() const {
        return column / kOctet * Payload::kBytes;
    }

    SHUNT_INLINE u32 scaleOffset() const {
        return S::kScalesOffset + column / Codec::kBlock * Codec::kScaleBytes;
    }

    SHUNT_INLINE void load(bool wanted, const u8* row, Octet<Element> (&data)[kOctets]) const {
        const u8* address = row + column * Element::kBytes;
#pragma unroll
        for (u32 i = 0; i < kOctets; ++i) {
            data[i] = Octet<Element>::template load<kAligned, kRead>(wanted ? countOf(i) : 0,
                                                                     address + i * kStride * Element::kBytes);
        }
    }

    SHUNT_INLINE void load(bool wanted, const u8* row, Code (&codes)[kOctets]) const {
        const u32 factor = Codec::kHasFactor ? Vector<4>::loadIf<kKept>(wanted, row + S::kFactorOffset).words[0] : 0;
#pragma unroll
        for (u32 i = 0; i < kOctets; ++i) {
            const int count = wanted ? countOf(i) : 0;
            codes[i] = {Payload::template load<true, kRead>(count, row + payloadOffset() + i * kPayloadStride),
                        Scale::template loadIf<kKept>(count > 0, row + scaleOffset() + i * kScaleStride).words[0],
                        __uint_as_float(factor)};
        }
    }

    static SHUNT_INLINE void addProducts(const Octet<Element>& data, float weight, Floats& sum) {
        Floats factors;
        data.unpack(factors);
#pragma unroll
        for (u32 i = 0; i < kOctet; ++i) sum[i] = fmaf(weight, factors[i], sum[i]);
    }

    static SHUNT_INLINE void addDecoded(const Code& code, Floats& sum) {
        Floats decoded;
        Codec::template decode<Element>(code).unpack(decoded);
#pragma unroll
        for (u32 i = 0; i < kOctet; ++i) sum[i] += decoded[i];
    }
};

} // namespace shunt::ep
