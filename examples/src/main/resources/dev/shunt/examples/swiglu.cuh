// silu(gate) * up, in BF16. A block takes a row, which holds the gate's values and then the others.

using Bf16 = unsigned short;

__device__ float widened(Bf16 bits) {
    return __uint_as_float(unsigned(bits) << 16);
}

extern "C" __global__ void swiGlu(const Bf16* gated, Bf16* activations, long long inner) {
    const Bf16* row = gated + blockIdx.x * 2 * inner;
    for (int column = threadIdx.x; column < inner; column += blockDim.x) {
        const float gate = widened(row[column]);
        const float value = gate / (1 + __expf(-gate)) * widened(row[inner + column]);
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(activations[blockIdx.x * inner + column]) : "f"(value));
    }
}
