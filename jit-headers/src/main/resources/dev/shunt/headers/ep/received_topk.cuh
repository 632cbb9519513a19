// The ids and weights that go with received rows. The host half is ReceivedTopK.java.
#pragma once

#include "core/types.cuh"

namespace shunt::ep {

struct ReceivedTopK {
    const int* expertIds; // the number that the caller knows each local expert by
    void* ids;
    float* weights;
    u32 idBytes;

    SHUNT_INLINE void write(u32 index, u32 localExpert, float weight) const {
        set(index, expertIds[localExpert], weight);
    }

    SHUNT_INLINE void clear(u64 index) const { set(index, -1, 0.0f); }

private:
    SHUNT_INLINE void set(u64 index, int id, float weight) const {
        if (idBytes == 8) {
            static_cast<i64*>(ids)[index] = id;
        } else {
            static_cast<int*>(ids)[index] = id;
        }
        weights[index] = weight;
    }
};

} // namespace shunt::ep
