// The ids and weights that go with received rows. The host half is ReceivedTopK.java.
#pragma once

#include "core/types.cuh"

namespace shunt::ep {

struct ReceivedTopK {
    const int* expertIds; // the number that the caller knows each local expert by
    void* ids;
    float* weights; // null if they are not wanted
    u32 idBytes;    // likewise 0

    SHUNT_INLINE bool isWanted() const { return idBytes != 0 || weights != nullptr; }

    SHUNT_INLINE void write(u32 index, u32 localExpert, float weight) const {
        if (idBytes != 0) setId(index, expertIds[localExpert]);
        if (weights != nullptr) weights[index] = weight;
    }

    SHUNT_INLINE void clear(u64 index) const {
        if (idBytes != 0) setId(index, -1);
        if (weights != nullptr) weights[index] = 0.0f;
    }

    SHUNT_INLINE void setId(u64 index, int id) const {
        if (idBytes == 8) {
            static_cast<i64*>(ids)[index] = id;
        } else {
            static_cast<int*>(ids)[index] = id;
        }
    }
};

} // namespace shunt::ep
