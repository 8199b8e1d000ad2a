// Kernels for NVRTC to compile and the stand-in driver to run. `__main__.py` has what each must give.

#define KERNEL(name, type) extern "C" __global__ void name(const type* in, type* out)

// A grid of 3 by 2 blocks.
KERNEL(places, unsigned) {
    unsigned block = blockIdx.y * gridDim.x + blockIdx.x;
    out[block * blockDim.x + threadIdx.x] = 100000 * gridDim.y + 1000 * block + threadIdx.x;
}

// Threads of one warp take different paths, for different lengths.
KERNEL(collatz, unsigned) {
    unsigned n = in[threadIdx.x], steps = 0;
    if (n == 0) return;
    while (n != 1) {
        n = n % 2 ? 3 * n + 1 : n / 2;
        steps++;
    }
    out[threadIdx.x] = steps;
}

// Parameters of 32 bits, and numbers that a loop carries.
extern "C" __global__ void powers(const unsigned* in, float* out, float base, unsigned otherwise) {
    float power = 1;
    unsigned odd = 0;
#pragma unroll 1
    for (unsigned i = 0; i < in[threadIdx.x]; i++) {
        power *= base;
        odd = !odd;
    }
    if (in[threadIdx.x] & 1) {
        out[threadIdx.x] = odd ? power : 0;
    } else {
        ((volatile float*)out)[threadIdx.x] = otherwise;
    }
}

// The sum of 128 numbers, with a barrier in a loop.
KERNEL(reduce, float) {
    __shared__ float partial[128];
    partial[threadIdx.x] = in[threadIdx.x];
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) out[0] = partial[0];
}

// Each reverses 64 vectors, and the components of each, and doubles them.
KERNEL(quads, float4) {
    __shared__ float4 staged[64];
    float4 v = in[threadIdx.x];
    staged[threadIdx.x] = make_float4(v.w + 0.0f, v.z + 0.0f, v.y + 0.0f, v.x + 0.0f);
    __syncthreads();
    v = staged[63 - threadIdx.x];
    out[threadIdx.x] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
}

KERNEL(pairs, float2) {
    __shared__ float2 staged[64];
    float2 v = in[threadIdx.x];
    staged[threadIdx.x] = make_float2(v.y + 0.0f, v.x + 0.0f);
    __syncthreads();
    v = staged[63 - threadIdx.x];
    out[threadIdx.x] = make_float2(2 * v.x, 2 * v.y);
}

// Each of the rest has one mistake, for 64 threads and 64 words.

KERNEL(reads_past_the_end, unsigned) { out[threadIdx.x] = in[threadIdx.x + 1]; }

KERNEL(writes_before_the_start, unsigned) { out[threadIdx.x] = 1; out[-1] = 1; }

KERNEL(misaligns, float) {
    float4 v = *(const float4*)(in + 2);
    out[threadIdx.x] = v.x + v.y + v.z + v.w;
}

KERNEL(overruns_shared_memory, unsigned) {
    __shared__ volatile unsigned staged[64];
    staged[threadIdx.x + in[1]] = 1;
}

KERNEL(reads_unwritten_shared_memory, unsigned) {
    __shared__ volatile unsigned staged[128];
    staged[threadIdx.x] = 1;
    __syncthreads();
    out[threadIdx.x] = staged[threadIdx.x + 1];
}

KERNEL(reads_before_a_barrier, unsigned) {
    __shared__ volatile unsigned staged[64];
    staged[threadIdx.x] = 1;
    out[threadIdx.x] = staged[threadIdx.x ^ 1];
}

KERNEL(writes_before_a_barrier, unsigned) {
    __shared__ volatile unsigned staged[64];
    staged[threadIdx.x] = 1;
    __syncthreads();
    out[threadIdx.x] = staged[threadIdx.x ^ 32];
    staged[threadIdx.x] = 2;
}

KERNEL(leaves_threads_behind, unsigned) { if (in[threadIdx.x] != 5) __syncthreads(); }

KERNEL(leaves_a_warp_behind, unsigned) { if (in[threadIdx.x] < 32) __syncthreads(); }
