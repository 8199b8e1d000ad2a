"""Recognising CuPy kernels. tests/repositories/kernels does the same for other projects' own."""

import itertools
import math
import pickle
import weakref

import pytest

torch = pytest.importorskip("torch")

from cupy_kernels import Kernels

from anywarp._dropin.cupy import addresses, module, recognition
from anywarp._dropin.cupy.program import Launch, Layout

# All threads of the first are tried, and only some of the second.
SMALL, LARGE = (2, 3, 5, 6), (2, 5, 33, 40)
COPY = "(int count, const float* a, float* out) { int e = threadIdx.x; %s }"


@pytest.fixture(autouse=True)
def remembered_tensors():
    torch.manual_seed(0)
    addresses.remember_tensors.__wrapped__()
    yield
    del torch.Tensor.data_ptr


def kernels(*edit, **options):
    return Kernels(module.RawKernel, edit or ("", "", ""), **options)


def plain_correlation(first, second, side, stride1, stride2):
    reach, (height, width) = side // 2 * stride2, first.shape[2:]
    padded, shifts = torch.nn.functional.pad(second, [reach] * 4), range(0, 2 * reach + 1, stride2)
    planes = [(first * padded[..., y : y + height, x : x + width]).mean(1) for y in shifts for x in shifts]
    return torch.stack(planes, 1)[..., ::stride1, ::stride1]


def plain_splatting(picture, flow):
    """Each source pixel's tent, over the whole frame."""
    rows, columns = (torch.arange(size) for size in picture.shape[2:])
    flow = torch.where(flow.isfinite().all(1, keepdim=True), flow, flow.new_tensor(-1e4))
    along_x = (1 - ((columns + flow[:, 0])[..., None] - columns).abs()).relu()
    along_y = (1 - ((rows[:, None] + flow[:, 1])[..., None] - rows).abs()).relu()
    return torch.einsum("ncyxv,nyxu->ncvu", picture[..., None] * along_y[:, None], along_x)


def plain_sepconv(wide, down, across):
    patches = wide.unfold(2, down.shape[1], 1).unfold(3, across.shape[1], 1)
    return torch.einsum("ncyxij,niyx,njyx->ncyx", patches, down, across)


def hold(run, plain, inputs, *options, tolerance=1e-4):
    leaves = [each.clone().requires_grad_() for each in inputs]
    result = plain(*leaves)
    given = torch.randn(result.shape, dtype=result.dtype)
    expected = [result.detach(), *torch.autograd.grad(result, leaves, given)]
    torch.testing.assert_close(run(*inputs, given, *options), expected, rtol=tolerance, atol=tolerance)


def correlate(theirs, shape, side=3, stride1=1, stride2=1, dtype=None, **options):
    inputs = [torch.randn(shape, dtype=dtype) for _ in range(2)]
    hold(
        theirs.correlation,
        lambda *maps: plain_correlation(*maps, side, stride1, stride2),
        inputs,
        stride1,
        stride2,
        **options,
    )


def splat(theirs, shape, dtype=None, bad=(), **options):
    flow = 3 * torch.randn(shape[0], 2, *shape[2:], dtype=dtype)
    flow[0, 0, 1, : len(bad)] = torch.tensor(bad)
    hold(theirs.splatting, plain_splatting, [torch.randn(shape, dtype=dtype), flow], **options)


def convolve(theirs, shape, dtype=None, **options):
    n, c, h, w = shape
    inputs = [torch.randn(each, dtype=dtype) for each in [(n, c, h + 2, w + 3), (n, 3, h, w), (n, 4, h, w)]]
    hold(theirs.sepconv, plain_sepconv, inputs, **options)


RUNS = {"pack": correlate, "match": correlate, "push": splat, "filter": convolve}


@pytest.mark.parametrize(
    ("shape", "side", "stride1", "stride2"),
    [(SMALL, 9, 1, 1), (LARGE, 7, 2, 2), (LARGE, 5, 1, 2), ((1, 9, 31, 29), 3, 3, 1), ((1, 1, 1, 1), 3, 1, 1)],
)
def test_correlation_with_any_window_and_strides(shape, side, stride1, stride2):
    correlate(kernels(), shape, side, stride1, stride2)


@pytest.mark.parametrize("shape", [SMALL, LARGE, (1, 2, 40, 64)])
def test_splatting_and_separable_convolution(shape):
    splat(kernels(), shape, bad=[math.nan, math.inf, -math.inf])
    convolve(kernels(), shape)


@pytest.mark.parametrize("run", [correlate, splat, convolve])
def test_doubles_and_a_grid_smaller_than_the_work(run):
    run(kernels(most_blocks=40), LARGE, dtype=torch.float64, tolerance=1e-11)


EDITS = [
    ("pack", "pixel >= $H * $W", "pixel >= $H * $W - 1"),
    ("pack", "pixel >= $H * $W", "pixel > $H * $W"),
    ("pack", "% $W + $P", "% $W + $P - 1"),
    ("match", "x + dx", "x - dx"),
    ("match", "y + dy, x + dx", "y + dx, x + dy"),
    ("match", "parts[0] / $C", "parts[0]"),
    ("match", "parts[0] / $C", "parts[0] / ($C + 1e-5)"),
    ("match", "parts[0] / $C", "fmaxf(parts[0] / $C, -1e6f)"),
    ("match", "half_ > 0", "half_ > 1"),
    ("match", "parts[me] = dot", "parts[me + 1] = dot"),
    ("match_plain", "v < 0", "v <= 0"),
    ("match_plain", "v >= $H", "v > $H"),
    ("match_back", "u < $W", "u < $W - 1"),
    ("match_back", "PADDED(b,", "PADDED(0,"),
    ("push", "u >= 0", "u > 0"),
    ("push", "v < $H", "v <= $H"),
    ("push", "u < $W", "u < $W - 1"),
    ("push", "x + flow", "x - flow"),
    ("push", "floorf(px)", "(int) px"),
    ("push", "u >= 0", "u >= 0 && wx > 1e-4f"),
    ("push", "u >= 0", "u >= 0 && fabsf(px - x) < 4"),
    ("push", "u >= 0", "u >= 0 && picture[e] < 1e9"),
    (
        "push",
        "atomicAdd(out + AT(c, v, u, $C, $H, $W), picture[e] * wx * wy)",
        "out[AT(c, v, u, $C, $H, $W)] += picture[e] * wx * wy",
    ),
    ("push", "EACH(e, count)", "EACH(e, count + 1)"),
    ("push_by_picture", "wx * wy", "wx * wx"),
    ("push_by_flow", "wy : -wy", "wy : wy"),
    ("filter", "j < $U", "j < $U - 1"),
    ("filter", "EACH(e, count)", "EACH(e, count - 1)"),
    ("filter", "out[e] = total", "out[e] = x == 4 ? 0 : total"),
    ("filter", "out[e] = total", "out[e] = e == 103 ? 0 : total"),
    ("filter_by_down", "int k = 0", "int k = 1"),
    ("filter_by_across", "y + i", "y"),
    ("filter_by_wide", "x - j >= $W", "x - j > $W"),
]


@pytest.mark.parametrize("shape", [SMALL, (2, 5, 33, 41)])
def test_a_copy_with_one_change_is_refused(shape):
    accepted = []
    for edit in EDITS:
        try:
            RUNS[edit[0].partition("_")[0]](kernels(*edit), shape)
        except NotImplementedError as error:
            assert "kernel work (" in str(error) and "cupy_kernels.py, line" in str(error)
        except AssertionError:
            accepted.append(edit)
        else:
            accepted.append(edit)
    assert not accepted


def test_a_launch_on_a_billion_elements_is_recognised():
    """The check's memory and work do not grow with the tensors."""
    shape, seen = (4, 32, 2000, 4000), []
    theirs = Kernels(lambda source, name: lambda *launch, **_: seen.append((source, *launch)))
    theirs.each("push", {**dict(zip("NCHW", shape)), "T": "float"}, math.prod(shape))
    source, grid, block, (count,) = seen[0]
    picture, flow = (Layout("float", (4, c, 2000, 4000), (c * 8_000_000, 8_000_000, 4000, 1)) for c in (32, 2))
    launch = Launch((*grid, 1, 1), (*block, 1, 1), 0, (int(count), flow, picture, None, picture))
    verdict = recognition.recognise(source, "work", launch)
    assert (verdict.inputs, verdict.output, verdict.is_added) == ((2, 1), 4, True)
    for bound in ("u < 4000", "v < 2000"):
        with pytest.raises(recognition.Refusal, match="something else"):
            recognition.recognise(source.replace(bound, f"{bound} - 1"), "work", launch)


def test_a_copy_that_does_not_skip_bad_flow_runs_only_on_finite_flow():
    theirs = kernels("push", "if (!isfinite(px + py)) continue;", "assert(isfinite(px + py));")
    splat(theirs, SMALL)
    with pytest.raises(NotImplementedError, match="NaN or infinity"):
        splat(theirs, SMALL, bad=[math.nan])


def test_what_an_output_held_before_is_treated_as_the_kernel_would():
    theirs, picture, flow = kernels(), torch.randn(SMALL), torch.randn(2, 2, 5, 6)
    out = torch.ones(SMALL)
    theirs.each("push", theirs.sizes(picture), out.numel(), flow, picture, None, out)
    torch.testing.assert_close(out, 1 + plain_splatting(picture, flow))
    sizes = theirs.sizes(picture, D=3, P=1, S1=1, S2=1, Ho=5, Wo=6)
    with pytest.raises(NotImplementedError, match="only a part of its output"):
        theirs.each("match_plain", sizes, 540, picture, picture, torch.ones(2, 9, 5, 6))


def test_views_at_one_address_and_their_strides_are_told_apart():
    theirs, picture, out = kernels(), torch.randn(1, 3, 5, 6), torch.zeros(1, 3, 5, 6)
    theirs.each("push", theirs.sizes(picture), 90, picture[:, :2], picture, None, out)
    torch.testing.assert_close(out, plain_splatting(picture, picture[:, :2]))
    last = picture.contiguous(memory_format=torch.channels_last)
    with pytest.raises(NotImplementedError, match="something else"):
        theirs.each("push", theirs.sizes(picture), 90, picture[:, :2], last, None, out)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("while (e < count) out[e] = a[e];", "too long"),
        ("out[e] = expf(a[e]);", "calls expf"),
        ("out[e] = a[e / (count - 4)];", "divides by zero"),
        ("out[e] = a[e]; goto end;", "does not read its"),
        ("out[e] = a[e] + ;", "does not read its"),
        ("out[e] = a[e]; {", "never closed"),
        ("out[e] = a[f];", "uses f"),
        ("out[e] = out[0] * a[e];", "reads the tensor that it writes"),
        ("float big[1000000000]; out[e] = a[e];", "array of"),
        ("out[e] = " + "(" * 3000 + "a[e]" + ")" * 3000 + ";", "nested too deeply"),
        ("out[e] = a[e * 99999999999999999999];", "too large"),
        ("", "writes 0 tensors"),
    ],
    ids=itertools.count(),
)
def test_what_cannot_be_read_is_refused_with_the_reason(body, reason):
    values, out = torch.ones(1, 1, 2, 2), torch.zeros(1, 2, 2, 1)
    kernel = module.RawKernel("__global__ void odd" + COPY % body, "odd")
    with pytest.raises(NotImplementedError, match=f"kernel odd .*{reason}"):
        kernel((1,), (4,), (4, values.data_ptr(), out.data_ptr()))
    assert not out.any()


def test_only_the_address_of_a_live_tensor_is_taken():
    kernel = module.RawKernel("__global__ void copy" + COPY % "out[e] = a[e];", "copy")
    values, out, moved = torch.ones(1, 1, 2, 2), torch.zeros(1, 2, 2, 1), torch.ones(1, 1, 2, 2)
    stale = moved.data_ptr()
    moved.set_(torch.ones(1, 1, 2, 2))
    for address, reason in [
        (values.data_ptr() + 4, "bare address"),
        (pickle.loads(pickle.dumps(values.data_ptr())), "bare address"),
        (stale, "freed or moved"),
        (None, "fit none"),
        (values.double().data_ptr(), "holds double"),
    ]:
        with pytest.raises(NotImplementedError, match=reason):
            kernel((1,), (4,), (4, address, out.data_ptr()))
    kernel((1,), (4,), (4, (values + 1).data_ptr(), out.data_ptr()))
    assert out.flatten().tolist() == [2] * 4


def test_an_address_that_other_code_keeps_does_not_keep_its_tensor():
    tensor = torch.ones(3)
    address, alive = eval("tensor.data_ptr()", {"tensor": tensor}), weakref.ref(tensor)
    del tensor
    assert address and alive() is None
