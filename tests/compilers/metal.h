// As much of Metal's library as naga's output needs, and a way to run a grid on one CPU thread.
#include <ucontext.h>

// clang only stores `__fp16`, and that is all that the shaders do with one.
struct half {
    __fp16 stored;
    half() = default;
    half(float value) : stored(value) {}
    operator float() const { return stored; }
};

namespace metal {
using uint = unsigned;

template <class T, int N> struct lanes;
template <class T> struct lanes<T, 2> { T x, y; };
template <class T> struct lanes<T, 3> { T x, y, z; };
template <class T> struct lanes<T, 4> { T x, y, z, w; };

#define EACH for (int i = 0; i < N; i++)
#define VECTOR template <class T, int N> inline

template <class T, int N> struct vec : lanes<T, N> {
    vec() = default;
    vec(T all) { EACH (*this)[i] = all; }
    template <class U> explicit vec(vec<U, N> other) { EACH (*this)[i] = static_cast<T>(other[i]); }
    template <class A, class B, class... Rest> vec(A a, B b, Rest... rest) {
        int at = 0;
        put(at, a), put(at, b), (put(at, rest), ...);
    }
    T &operator[](uint i) { return reinterpret_cast<T *>(this)[i]; }
    T operator[](uint i) const { return reinterpret_cast<const T *>(this)[i]; }
    template <int... I> vec<T, sizeof...(I)> swizzle() const { return {(*this)[I]...}; }

  private:
    void put(int &at, T lane) { (*this)[at++] = lane; }
    template <int M> void put(int &at, vec<T, M> part) {
        for (int i = 0; i < M; i++) put(at, part[i]);
    }
};

#define NAMES(T) using T##2 = vec<T, 2>; using T##3 = vec<T, 3>; using T##4 = vec<T, 4>; using packed_##T##3 = vec<T, 3>;
NAMES(float) NAMES(int) NAMES(uint) NAMES(bool)
using half4 = vec<half, 4>;

#define LANEWISE(R, value) { vec<R, N> out; EACH out[i] = value; return out; }
#define OPERATOR(R, op) \
    VECTOR vec<R, N> operator op(vec<T, N> a, vec<T, N> b) LANEWISE(R, a[i] op b[i]) \
    template <class T, int N, class S, class = decltype(static_cast<T>(S()))> inline vec<R, N> operator op(vec<T, N> a, S b) LANEWISE(R, a[i] op T(b)) \
    template <class T, int N, class S, class = decltype(static_cast<T>(S()))> inline vec<R, N> operator op(S a, vec<T, N> b) LANEWISE(R, T(a) op b[i])
OPERATOR(T, +) OPERATOR(T, -) OPERATOR(T, *) OPERATOR(T, /) OPERATOR(T, %) OPERATOR(T, &) OPERATOR(T, |) OPERATOR(T, ^)
OPERATOR(T, <<) OPERATOR(T, >>) OPERATOR(bool, &&) OPERATOR(bool, ||)
OPERATOR(bool, <) OPERATOR(bool, <=) OPERATOR(bool, >) OPERATOR(bool, >=) OPERATOR(bool, ==) OPERATOR(bool, !=)
VECTOR vec<T, N> operator-(vec<T, N> a) LANEWISE(T, -a[i])
VECTOR vec<T, N> operator~(vec<T, N> a) LANEWISE(T, ~a[i])
VECTOR vec<bool, N> operator!(vec<T, N> a) LANEWISE(bool, !a[i])

#define UNARY(name, value) \
    template <class T> inline T name(T a) { return value; } \
    VECTOR vec<T, N> name(vec<T, N> a) LANEWISE(T, name(a[i]))
#define BINARY(name, value) \
    template <class T> inline T name(T a, T b) { return value; } \
    VECTOR vec<T, N> name(vec<T, N> a, vec<T, N> b) LANEWISE(T, name(a[i], b[i]))
#define TERNARY(name, value) \
    template <class T> inline T name(T a, T b, T c) { return value; } \
    VECTOR vec<T, N> name(vec<T, N> a, vec<T, N> b, vec<T, N> c) LANEWISE(T, name(a[i], b[i], c[i]))
#define FROM_LIBM(name) UNARY(name, __builtin_##name##f(a))
FROM_LIBM(floor) FROM_LIBM(ceil) FROM_LIBM(rint) FROM_LIBM(trunc) FROM_LIBM(sqrt) FROM_LIBM(exp) FROM_LIBM(exp2)
FROM_LIBM(log) FROM_LIBM(log2) FROM_LIBM(sin) FROM_LIBM(cos) FROM_LIBM(tan) FROM_LIBM(atan)
UNARY(abs, a < 0 ? -a : a)
UNARY(sign, T((a > 0) - (a < 0)))
UNARY(rsqrt, 1 / sqrt(a))
UNARY(fract, a - floor(a))
UNARY(clz, a ? __builtin_clz(a) : 32)
// With fast-math, Metal computes these two from exponentials, so tanh overflows and a negative base has no power.
UNARY(tanh, (exp(2 * a) - 1) / (exp(2 * a) + 1))
BINARY(pow, exp2(b * log2(a)))
BINARY(fmod, a - b * trunc(a / b))
BINARY(min, b < a ? b : a)
BINARY(max, a < b ? b : a)
TERNARY(clamp, min(max(a, b), c))
VECTOR vec<T, N> clamp(vec<T, N> a, T low, T high) { return clamp(a, vec<T, N>(low), vec<T, N>(high)); }
TERNARY(fma, __builtin_fmaf(a, b, c))
TERNARY(mix, a + (b - a) * c)
VECTOR vec<T, N> mix(vec<T, N> a, vec<T, N> b, T c) { return a + (b - a) * c; }

template <class T> inline T select(T a, T b, bool which) { return which ? b : a; }
template <class T, int N, class B> inline vec<T, N> select(vec<T, N> a, B b, vec<bool, N> which) LANEWISE(T, which[i] ? (vec<T, N>(b))[i] : a[i])
VECTOR T dot(vec<T, N> a, vec<T, N> b) { T sum = 0; EACH sum += a[i] * b[i]; return sum; }
VECTOR T length(vec<T, N> a) { return sqrt(dot(a, a)); }
VECTOR bool all(vec<T, N> a) { bool is = true; EACH is &= a[i]; return is; }
VECTOR bool any(vec<T, N> a) { return !all(!a); }

struct float4x4 {
    float4 columns[4];
    float4x4() = default;
    float4x4(float4 a, float4 b, float4 c, float4 d) : columns{a, b, c, d} {}
    float4 &operator[](uint i) { return columns[i]; }
    const float4 &operator[](uint i) const { return columns[i]; }
};
inline float4 operator*(float4x4 m, float4 v) { return m[0] * v.x + m[1] * v.y + m[2] * v.z + m[3] * v.w; }
inline float4 operator*(float4 v, float4x4 m) { return {dot(v, m[0]), dot(v, m[1]), dot(v, m[2]), dot(v, m[3])}; }
inline float4x4 operator+(float4x4 a, float4x4 b) { return {a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]}; }
inline float4x4 transpose(float4x4 m) {
    auto row = [&](int i) { return float4(m[0][i], m[1][i], m[2][i], m[3][i]); };
    return {row(0), row(1), row(2), row(3)};
}

// One thread runs at a time, so nothing needs to be atomic.
using atomic_uint = uint;
enum { memory_order_relaxed };
inline uint atomic_load_explicit(const uint *at, int) { return *at; }
inline uint atomic_fetch_max_explicit(uint *at, uint value, int) { uint old = *at; *at = max(old, value); return old; }

// Where a shader has barriers, each thread of a workgroup is a coroutine that runs from one barrier to the next.
static ucontext_t scheduler, threads[1024];
static uint lane, waiting;
enum class mem_flags { mem_threadgroup };
inline void threadgroup_barrier(mem_flags) { waiting++, swapcontext(&threads[lane], &scheduler); }

// A subgroup has 32 threads, as on Apple's GPUs. All threads of the workgroup must call this.
template <class T> inline T simd_sum(T own) {
    static T all[1024];
    all[lane] = own;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    T sum = all[lane / 32 * 32];
    for (uint i = 1; i < 32; i++) sum = sum + all[lane / 32 * 32 + i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    return sum;
}

// A subgroup's first thread holds the whole matrix, by rows.
struct simdgroup_float8x8 { float at[64]; };
#define ELEMENTS if (lane % 32 == 0) for (int row = 0; row < 8; row++) for (int column = 0; column < 8; column++)
inline void simdgroup_load(simdgroup_float8x8 &m, const float *from, int stride, int, bool transposed) {
    ELEMENTS m.at[8 * row + column] = from[transposed ? column * stride + row : row * stride + column];
}
inline void simdgroup_store(const simdgroup_float8x8 &m, float *to, int stride) { ELEMENTS to[row * stride + column] = m.at[8 * row + column]; }
template <class M> __attribute__((noinline)) void simdgroup_multiply_accumulate(M &d, const M &a, const M &b, const M &c) {
    ELEMENTS {
        d.at[8 * row + column] = c.at[8 * row + column];
        for (int k = 0; k < 8; k++) d.at[8 * row + column] += a.at[8 * row + k] * b.at[8 * k + column];
    }
}
}  // namespace metal

struct half2 {
    half x, y;
    explicit half2(metal::float2 pair) : x(pair.x), y(pair.y) {}
    explicit operator metal::float2() const { return {float(x), float(y)}; }
};
using metal::float2;

template <class To, class From> inline To as_type(From from) { return __builtin_bit_cast(To, from); }

struct Untyped {
    void *start;
    template <class T> operator T &() const { return *static_cast<T *>(start); }
};
inline Untyped bound(void *const *buffers, int slot) { return {buffers[slot]}; }

static void *const *buffers;
static metal::uint3 threadgroup_position_in_grid;
// By the kernel's parameter. It is NaN when a workgroup starts.
alignas(16) static char shared[16][32 << 10];

static bool run_workgroup(void (*thread)(), unsigned count, bool has_barriers) {
    using namespace metal;
    static char stacks[1024][64 << 10];
    if (!has_barriers) {
        for (lane = 0; lane < count; lane++) thread();
        return true;
    }
    __builtin_memset(shared, 0xff, sizeof shared);
    for (lane = 0; lane < count; lane++) {
        getcontext(&threads[lane]);
        threads[lane].uc_stack.ss_sp = stacks[lane], threads[lane].uc_stack.ss_size = sizeof stacks[lane];
        threads[lane].uc_link = &scheduler;
        makecontext(&threads[lane], thread, 0);
    }
    do {
        for (waiting = lane = 0; lane < count; lane++) swapcontext(&scheduler, &threads[lane]);
    } while (waiting == count);
    return waiting == 0;
}

#define LAUNCH(COUNT, HAS_BARRIERS, CALL) \
    extern "C" bool launch(void *const *given, unsigned width, unsigned height) { \
        auto one_thread = [] { \
            unsigned thread_index_in_threadgroup = metal::lane; \
            unsigned simdgroup_index_in_threadgroup = metal::lane / 32, thread_index_in_simdgroup = metal::lane % 32; \
            unsigned simdgroups_per_threadgroup = COUNT / 32; \
            auto thread_position_in_threadgroup = metal::uint3(metal::lane, 0u, 0u); \
            auto thread_position_in_grid = threadgroup_position_in_grid * metal::uint3(COUNT, 1, 1) + thread_position_in_threadgroup; \
            CALL; \
        }; \
        buffers = given; \
        bool is_uniform = true; \
        for (unsigned group = 0; group < width * height; group++) { \
            threadgroup_position_in_grid = {group % width, group / width, 0u}; \
            is_uniform &= run_workgroup(one_thread, COUNT, HAS_BARRIERS); \
        } \
        return is_uniform; \
    }

#define kernel static
#define constant const
#define device
#define thread
#define threadgroup
