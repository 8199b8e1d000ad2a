"""CUDA kernels for test_cupy.py, with what launches each. `$name` stands for a number that is written into the text."""

import math
import string

import numpy
import torch

HEAD = """
#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += gridDim.x * blockDim.x)
#define AT(c, y, x, C, H, W) (((b * (C) + (c)) * (H) + (y)) * (W) + (x))
#define SPLIT(C, H, W) const int x = e % (W), y = e / (W) % (H), c = e / ((W) * (H)) % (C), b = e / ((W) * (H) * (C))
#define PADDED(b, y, x) ((((b) * ($H + 2 * $P) + (y)) * ($W + 2 * $P) + (x)) * $C)
extern "C" __global__ void work
"""

TEXTS = {
    "pack": """(const $T* from, $T* to) {
        int pixel = threadIdx.x + blockDim.x * blockIdx.x;
        if (pixel >= $H * $W) return;
        to[PADDED(blockIdx.z, pixel / $W + $P, pixel % $W + $P) + blockIdx.y] =
            from[(blockIdx.z * $C + blockIdx.y) * $H * $W + pixel];
    }""",
    # A block for each pixel, with a tree of partial sums.
    "match": """($T* cost, const $T* moved, const $T* fixed) {
        extern __shared__ char bytes[];
        $T* parts = ($T*) bytes;
        const int y = blockIdx.y * $S1 + $P, x = blockIdx.x * $S1 + $P, me = threadIdx.x;
        const $T* here = fixed + PADDED(blockIdx.z, y, x);
        int plane = blockIdx.z * $D * $D;
        for (int dy = -$P; dy <= $P; dy += $S2) for (int dx = -$P; dx <= $P; dx += $S2, ++plane) {
            $T dot = 0;
            for (int c = me; c < $C; c += 4) dot += here[c] * moved[PADDED(blockIdx.z, y + dy, x + dx) + c];
            parts[me] = dot;
            for (int half_ = 2; half_ > 0; half_ >>= 1) {
                __syncthreads();
                if (me < half_) parts[me] += parts[me + half_];
            }
            if (!me) cost[(plane * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x] = parts[0] / $C;
        }
    }""",
    "match_plain": """(int count, const $T* fixed, const $T* moved, $T* cost) { EACH(e, count) {
        SPLIT($D * $D, $Ho, $Wo);
        int v = y * $S1 + c / $D * $S2 - $P, u = x * $S1 + c % $D * $S2 - $P;
        if (v < 0 || v >= $H || (unsigned) u >= $W) continue;
        $T dot = 0;
        for (int k = 0; k < $C; k++) dot += fixed[AT(k, y * $S1, x * $S1, $C, $H, $W)] * moved[AT(k, v, u, $C, $H, $W)];
        cost[e] = dot * (1.0 / $C);
    } }""",
    # One launch for each image and map.
    "match_back": """(int count, int b, int second, const $T* other, const $T* given, $T* slope) { EACH(e, count) {
        int c = e % $C, x = e / $C % $W, y = e / $C / $W;
        $T total = 0;
        for (int k = 0; k < $D * $D; k++) {
            int dy = k / $D * $S2 - $P, dx = k % $D * $S2 - $P;
            int v = second ? y - dy : y, u = second ? x - dx : x;
            if (v >= 0 && v < $H && u >= 0 && u < $W && v % $S1 == 0 && u % $S1 == 0)
                total += given[AT(k, v / $S1, u / $S1, $D * $D, $Ho, $Wo)]
                    * other[PADDED(b, (second ? v : v + dy) + $P, (second ? u : u + dx) + $P) + c];
        }
        slope[AT(c, y, x, $C, $H, $W)] = total / $C;
    } }""",
}

_AROUND = """(int count, const $T* flow, const $T* picture, const $T* given, $T* out) { EACH(e, count) {
    SPLIT(CHANNELS, $H, $W);
    $T px = x + flow[AT(0, y, x, 2, $H, $W)], py = y + flow[AT(1, y, x, 2, $H, $W)];
    if (!isfinite(px + py)) continue;
    int left = floorf(px), top = floorf(py);
    for (int v = top; v <= top + 1; v++) for (int u = left; u <= left + 1; u++) {
        $T wy = 1 - fabsf(py - v), wx = 1 - fabsf(px - u);
        if (u >= 0 && u < $W && v >= 0 && v < $H) ACTION
    }
} }"""
for _name, _channels, _action in [
    ("push", "$C", "atomicAdd(out + AT(c, v, u, $C, $H, $W), picture[e] * wx * wy);"),
    ("push_by_picture", "$C", "out[e] += given[AT(c, v, u, $C, $H, $W)] * wx * wy;"),
    (
        "push_by_flow",
        "2",
        (
            "for (int k = 0; k < $C; ++k) out[e] += picture[AT(k, y, x, $C, $H, $W)] * given[AT(k, v, u, $C, $H, $W)]"
            " * (c ? (v > top ? wx : -wx) : (u > left ? wy : -wy));"
        ),
    ),
]:
    TEXTS[_name] = _AROUND.replace("CHANNELS", _channels).replace("ACTION", _action)

_FILTER = """(int count, const $T* wide, const $T* down, const $T* across, const $T* given, $T* out) { EACH(e, count) {
    SPLIT(SIZES);
    $T total = 0.f;
    LOOPS
    out[e] = total;
} }"""
_WIDE, _DOWN = "wide[AT({}, y + {}, x + {}, $C, $H + $V - 1, $W + $U - 1)]", "down[AT(i, {}, {}, $V, $H, $W)]"
_ACROSS, _GIVEN = "across[AT(j, {}, {}, $U, $H, $W)]", "given[AT({}, {}, {}, $C, $H, $W)]"
_I, _J, _K = (f"for (int {name} = 0; {name} < ${end}; {name}++) " for name, end in ("iV", "jU", "kC"))
_D, _A, _G = _DOWN.format("y", "x"), _ACROSS.format("y", "x"), _GIVEN.format("k", "y", "x")
_BACK = "y - i", "x - j"
for _name, _sizes, _loops in [
    ("filter", "$C, $H, $W", f"{_I}{_J}total += {_WIDE.format(*'cij')} * {_D} * {_A};"),
    ("filter_by_down", "$V, $H, $W", f"{_K}{_J}total += {_WIDE.format(*'kcj')} * {_A} * {_G};"),
    ("filter_by_across", "$U, $H, $W", f"{_K}{_I}total += {_WIDE.format(*'kic')} * {_D} * {_G};"),
    (
        "filter_by_wide",
        "$C, $H + $V - 1, $W + $U - 1",
        (
            "for (int i = max(0, y - $H + 1); i <= min($V - 1, y); i++) for (int j = 0; j < $U; j++) {"
            "if (j > x) break; if (x - j >= $W) continue;"
            f"total += {_DOWN.format(*_BACK)} * {_ACROSS.format(*_BACK)} * {_GIVEN.format('c', *_BACK)}; }}"
        ),
    ),
]:
    TEXTS[_name] = _FILTER.replace("SIZES", _sizes).replace("LOOPS", _loops)


class Kernels:
    """`edit` is a kernel's name, a piece of its text, and what to put there."""

    def __init__(self, compile, edit=("", "", ""), most_blocks=1 << 30):
        self.compile, self.edit, self.most_blocks = compile, edit, most_blocks

    def launch(self, name, sizes, grid, block, *arguments, shared=0):
        text = TEXTS[name]
        if name == self.edit[0]:
            assert self.edit[1] in text
            text = text.replace(*self.edit[1:], 1)
        source = string.Template(HEAD + text).substitute({"P": 0, **sizes})
        addresses = [each.data_ptr() if torch.is_tensor(each) else each for each in arguments]
        self.compile(source, "work")(grid, (block,), addresses, shared_mem=shared)

    def each(self, name, sizes, count, *arguments):
        self.launch(name, sizes, (min(math.ceil(count / 64), self.most_blocks),), 64, numpy.int32(count), *arguments)

    def sizes(self, tensor, **others):
        kind = {torch.float64: "double", torch.float16: "half"}.get(tensor.dtype, "float")
        return {**dict(zip("NCHW", tensor.shape)), "T": kind, **others}

    def correlation(self, first, second, given, stride1, stride2):
        """Each of these gives the result, and then the gradients."""
        n, c, h, w = first.shape
        side, (rows, columns) = math.isqrt(given.shape[1]), given.shape[2:]
        reach = side // 2 * stride2
        sizes = self.sizes(first, D=side, P=reach, S1=stride1, S2=stride2, Ho=rows, Wo=columns)
        packed = [first.new_zeros(n, h + 2 * reach, w + 2 * reach, c) for _ in range(2)]
        for source, buffer in zip((first, second), packed):
            self.launch("pack", sizes, (math.ceil(h * w / 8), c, n), 8, source, buffer)
        cost, plain, slopes = torch.zeros_like(given), torch.zeros_like(given), first.new_empty(2, n, c, h, w)
        self.launch("match", sizes, (columns, rows, n), 4, cost, *packed[::-1], shared=4 * first.element_size())
        self.each("match_plain", sizes, plain.numel(), first, second, plain)
        torch.testing.assert_close(plain, cost)
        for which in range(2):
            for image in range(n):
                self.each("match_back", sizes, c * h * w, image, which, packed[1 - which], given, slopes[which])
        return [cost, *slopes]

    def splatting(self, picture, flow, given):
        results = [torch.zeros_like(each) for each in (picture, picture, flow)]
        for name, out in zip(("push", "push_by_picture", "push_by_flow"), results):
            self.each(name, self.sizes(picture), out.numel(), flow, picture, None if name == "push" else given, out)
        return results

    def sepconv(self, wide, down, across, given):
        results = [torch.full_like(each, math.nan) for each in (given, wide, down, across)]
        sizes = self.sizes(given, V=down.shape[1], U=across.shape[1])
        for name, out in zip(("filter", "filter_by_wide", "filter_by_down", "filter_by_across"), results):
            self.each(name, sizes, out.numel(), wide, down, across, given, out)
        return results
