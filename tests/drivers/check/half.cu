// Kernels for halves and matrix units. C has no words for most of these instructions, so NVRTC only checks their operands.

#define KERNEL(name, from, to) extern "C" __global__ void name(const from* in, to* out)

__device__ float widen(unsigned short half) {
    float single;
    asm("cvt.f32.f16 %0, %1;" : "=f"(single) : "h"(half));
    return single;
}

__device__ unsigned short narrow(float single) {
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(single));
    return half;
}

// Each multiplies by 3. The second also reverses each vector.
KERNEL(halves, unsigned short, unsigned short) { out[threadIdx.x] = narrow(3 * widen(in[threadIdx.x])); }

KERNEL(quads_of_halves, ushort4, ushort4) {
    ushort4 v = in[threadIdx.x];
    out[threadIdx.x] = make_ushort4(narrow(3 * widen(v.w)), narrow(3 * widen(v.z)), narrow(3 * widen(v.y)), narrow(3 * widen(v.x)));
}

KERNEL(butterfly, unsigned, unsigned) {
    asm volatile("shfl.sync.bfly.b32 %0, %1, 5, 31, -1;" : "=r"(out[threadIdx.x]) : "r"(in[threadIdx.x]));
}

// One warp multiplies two 16x16 matrices, which are stored by rows.
KERNEL(product, float, float) {
    unsigned lane = threadIdx.x, staged, a[4], b[4];
    asm volatile(".shared .align 16 .b8 staged[1024]; mov.u32 %0, staged;" : "=r"(staged));
    for (unsigned i = 16 * lane; i < 16 * lane + 16; i++) {
        asm volatile("st.shared.u16 [%0], %1;" : : "r"(staged + 2 * i), "h"(narrow(in[i])) : "memory");
    }
    __syncthreads();
    unsigned row = staged + 32 * (lane % 16) + 16 * (lane / 16);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(row) : "memory");
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3]) : "r"(row + 512) : "memory");
    for (unsigned side = 0; side < 2; side++) {
        float d[4] = {1, 1, 1, 1};
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * side]), "r"(b[2 * side + 1]));
        for (unsigned i = 0; i < 4; i++) out[16 * (lane / 4 + i / 2 * 8) + 8 * side + lane % 4 * 2 + i % 2] = d[i];
    }
}
