// The bundle includes no toolkit header, so that NVRTC alone can compile it.
#pragma once

#define SHUNT_INLINE __device__ __forceinline__
#define SHUNT_RARELY(condition) __builtin_expect(!!(condition), 0)

// NVRTC has no offsetof. StructLayout.java checks its fields with these.
#define SHUNT_OFFSET(Type, field) __INTADDR__(&((Type*)0)->field)
#define SHUNT_FIELD_SIZE(Type, field) sizeof(((Type*)0)->field)

namespace shunt {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr u32 kWarpSize = 32;
constexpr u32 kWholeWarp = 0xffffffffu;

__host__ __device__ constexpr u32 ceilDiv(u32 value, u32 divisor) {
    return (value + divisor - 1) / divisor;
}

__host__ __device__ constexpr u32 roundUp(u32 value, u32 multiple) {
    return ceilDiv(value, multiple) * multiple;
}

__host__ __device__ constexpr u32 lesserOf(u32 left, u32 right) {
    return left < right ? left : right;
}

__host__ __device__ constexpr u32 greaterOf(u32 left, u32 right) {
    return left < right ? right : left;
}

__host__ __device__ constexpr u32 ceilPowerOfTwo(u32 value) {
    return value <= 1 ? 1 : 2 * ceilPowerOfTwo(ceilDiv(value, 2));
}

template <bool kCondition, typename Then, typename Else>
struct Choose {
    using Type = Then;
};

template <typename Then, typename Else>
struct Choose<false, Then, Else> {
    using Type = Else;
};

template <bool kCondition, typename Then, typename Else>
using Conditional = typename Choose<kCondition, Then, Else>::Type;

} // namespace shunt
