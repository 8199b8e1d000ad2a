"""Every operator's kernels against its formula in float64, and the formulas against values that follow from their definitions."""

import functools

import numpy
import pytest

import anywarp

torch = pytest.importorskip("torch")
F = torch.nn.functional

BOXES = [[0, 2.3, 1.7, 11.1, 8.4], [1, -5.2, 4.5, 7.3, 17.9], [1, 6.1, 6.2, 6.4, 6.3], [0, 9.3, 8.1, 3.2, 2.9]]
IMAGE, FLOW = (2, 3, 5, 6), (2, 2, 5, 6)
WINDOW = {"kernel_size": (2, 3), "stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}
# Each input is a shape for a tensor with a gradient, or else its values.
CASES = {
    "correlation": ([IMAGE, IMAGE], {"max_displacement": 2, "kernel_size": 3, "stride2": 2, "pad_size": 3}),
    "correlation caffe": ([IMAGE, IMAGE], {"max_displacement": 1, "kernel_size": 3, "stride1": 2, "window": "caffe"}),
    "spatial_correlation": ([IMAGE, IMAGE], {**WINDOW, "patch_size": (2, 3), "dilation_patch": (2, 1)}),
    "resample2d": ([(2, 3, 6, 7), FLOW], {}),
    "resample2d nearest": ([IMAGE, FLOW], {"bilinear": False}),
    "channelnorm": ([IMAGE], {}),
    "grid_sample": ([IMAGE, (2, 3, 4, 2)], {"padding_mode": "reflection"}),
    "deform_sample": ([IMAGE, (2, 12, 3, 2)], WINDOW),
    "deform_conv2d": ([(1, 4, 4, 5), (1, 16, 3, 4), (6, 2, 2, 2), (6,)], {}),
    "roi_align": ([IMAGE, BOXES], {"output_size": (2, 3), "spatial_scale": 0.5}),
    "ms_deform_attn": ([(2, 8, 2, 3), [[2, 3], [1, 2]], (2, 3, 2, 2, 2, 2), (2, 3, 2, 2, 2)], {}),
    "softsplat": ([IMAGE, FLOW], {}),
    "softsplat avg": ([IMAGE, FLOW], {"mode": "avg", "epsilon": "zero"}),
    "softsplat soft": ([IMAGE, FLOW, (2, 1, 5, 6)], {"mode": "soft", "epsilon": "clip"}),
    "dcnv3": ([(2, 5, 6, 6), (2, 3, 2, 24), (2, 3, 2, 12)], {**WINDOW, "offset_scale": 1.5}),
    "dcnv4": ([(1, 3, 4, 6), (1, 1, 2, 56)], {"groups": 2, "kernel_size": 3, "remove_center": True, "softmax": True}),
    "deform_roi_pool": ([IMAGE, BOXES, (4, 2, 2, 3)], {"output_size": (2, 3), "spatial_scale": 0.5}),
    "deform_psroi_pool": (
        [(2, 8, 5, 6), BOXES, (4, 4, 2, 3)],
        {"output_size": 4, "spatial_scale": 0.5, "group_size": 2, "samples": 2},
    ),
    "sepconv": ([IMAGE, (2, 2, 4, 4), (2, 3, 4, 4)], {}),
    "stereo_lookup": ([IMAGE, (2, 1, 3, 5)], {"radius": 2}),
    "upfirdn2d": (
        [IMAGE, [[1, 2, 4], [3, -1, 5]]],
        {"up": (2, 3), "down": (3, 2), "pad_before": (-1, 2), "pad_after": 1},
    ),
}


def prepared(case, dtype, **more):
    """The function, and its inputs. They have the same values in any type."""
    (inputs, options), name = CASES[case], case.partition(" ")[0]
    torch.manual_seed(0)
    tensors = [
        torch.randn(each).to(dtype).requires_grad_()
        if isinstance(each, tuple)
        else torch.tensor(each).float().to(dtype)
        for each in inputs
    ]
    function = functools.partial(getattr(anywarp, name), **options, **more)
    return (lambda x, boxes, offset: function(x, boxes, offset=offset)) if "pool" in name else function, tensors


def outcome(function, inputs):
    output = function(*inputs)
    given = torch.arange(output.numel()).cos().view(output.shape).to(output.dtype)
    return [output, *torch.autograd.grad(output, [each for each in inputs if each.requires_grad], given)]


def test_every_operator_has_a_case():
    layers = {name for name in anywarp.torch.__all__ if name[0].isupper()}
    assert len({case.partition(" ")[0] for case in CASES}) == len(layers)


@pytest.mark.parametrize("case", CASES)
def test_the_kernels_match_the_formulas(case, backend):
    for got, want in zip(
        outcome(*prepared(case, torch.float32, backend=backend)), outcome(*prepared(case, torch.float64))
    ):
        assert want.dtype is torch.float64 and got.shape == want.shape
        assert (got - want).abs().max() <= 2e-5 * want.abs().max()


@pytest.mark.parametrize("case", CASES)
def test_doubles_pass_gradcheck(case):
    assert torch.autograd.gradcheck(*prepared(case, torch.float64), fast_mode=True)


@pytest.mark.parametrize("case", [case for case, (inputs, _) in CASES.items() if "attn" not in case])
def test_an_empty_batch_gives_an_empty_result(case):
    function, inputs = prepared(case, torch.float32)
    count = {"upfirdn2d": 1, "deform_conv2d": 2}.get(case, len(inputs))
    assert len(function(*(each[:0] for each in inputs[:count]), *inputs[count:])) == 0


def test_a_huge_box_in_doubles_costs_no_more_than_the_image():
    torch.manual_seed(0)
    x = torch.randn(1, 2, 4, 5, dtype=torch.float64)
    boxes = x.new_tensor([[0, -70.3, -41.2, 52.1, 90.7], [0, 1.2, 0.4, 200.3, 3.1], [0, -90.1, -80.2, 3.3, 2.4]])
    for mode in ("avg", "max"):
        got, want = (anywarp.roi_align(each, boxes, 2, mode=mode) for each in (x, x.float()))
        torch.testing.assert_close(got.float(), want, rtol=1e-3, atol=1e-6)
    # Five samples along each side are within a pixel of the image.
    got = anywarp.deform_roi_pool(x.new_ones(1, 1, 4, 4), x.new_tensor([[0, 0, 0, 1e9, 1e9]]), 1)
    assert got.item() * 1e18 == pytest.approx(25)


def test_a_splat_is_the_transpose_of_a_warp():
    image, other, flow = torch.randn(IMAGE), torch.randn(IMAGE), 2 * torch.randn(FLOW)
    warped = anywarp.deform_sample(other, flow.flip(1), 1)
    assert torch.isclose((anywarp.softsplat(image, flow) * other).sum(), (image * warped).sum(), atol=1e-4)


def test_splatted_pixels_that_meet_are_weighted():
    image, flow = numpy.array([[[[2, 8, 5]]]], "f4"), numpy.array([[[[1, 0, numpy.inf]], [[0, 0, 0]]]], "f4")
    metric = numpy.array([[[[1, 3, 1]]]], "f4")
    for mode, weights, want in [
        ("sum", None, 10),
        ("avg", None, 5),
        ("linear", metric, 6.5),
        ("soft", numpy.log(metric), 6.5),
    ]:
        assert numpy.allclose(anywarp.softsplat(image, flow, weights, mode), [0, want, 0]), mode


def test_without_offsets_the_samplers_are_torchs_filters():
    x, kernel = torch.randn(IMAGE), torch.randn(3, 3)
    filtered = F.conv2d(x, kernel.expand(3, 1, 3, 3), groups=3)
    mask = kernel.T.flatten().expand(2, 3, 4, 9)
    got = anywarp.dcnv3(x.permute(0, 2, 3, 1), torch.zeros(2, 3, 4, 18), mask, 3).permute(0, 3, 1, 2)
    assert torch.allclose(got, filtered, atol=1e-5)
    assert torch.allclose(anywarp.upfirdn2d(x, kernel.flip(0, 1)), filtered, atol=1e-5)
    spread = F.conv_transpose2d(x, kernel.expand(3, 1, 3, 3), stride=2, groups=3)
    assert torch.allclose(anywarp.upfirdn2d(x, kernel, 2, pad_before=2, pad_after=1), spread, atol=1e-5)
    got = anywarp.sepconv(x, *(kernel[row].view(1, 3, 1, 1).expand(2, 3, 3, 4) for row in (0, 1)))
    assert torch.allclose(got, F.conv2d(x, kernel[0].outer(kernel[1]).expand(3, 1, 3, 3), groups=3), atol=1e-5)
    boxes = torch.tensor(BOXES)
    assert torch.allclose(anywarp.deform_roi_pool(x, boxes, 2), anywarp.roi_align(x, boxes, 2, aligned=True), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_wrong_arguments_are_named(dtype):
    def ones(*shape):
        return torch.ones(shape, dtype=dtype)

    for words, call in [
        ("need a metric", lambda: anywarp.softsplat(ones(*IMAGE), ones(*FLOW), mode="soft")),
        ("4 groups do not divide", lambda: anywarp.dcnv4(ones(1, 3, 3, 6), ones(1, 1, 1, 108), 4, 3)),
        ("offset needs shape", lambda: anywarp.dcnv3(ones(1, 3, 3, 6), ones(1, 1, 1, 9), ones(1, 1, 1, 9), 3)),
        ("group_size 2", lambda: anywarp.deform_psroi_pool(ones(*IMAGE), ones(1, 5), 2, group_size=2)),
        ("box 0 is in image 2", lambda: anywarp.deform_roi_pool(ones(*IMAGE), 2 * ones(1, 5), 2)),
        ("input needs shape", lambda: anywarp.sepconv(ones(*IMAGE), ones(2, 3, 5, 6), ones(2, 3, 5, 6))),
        ("coords needs shape", lambda: anywarp.stereo_lookup(ones(*IMAGE), ones(2, 2, 3, 5), 1)),
        ("does not fit", lambda: anywarp.upfirdn2d(ones(*IMAGE), ones(2, 2), pad_after=-5)),
        (
            "spatial_shapes",
            lambda: anywarp.ms_deform_attn(ones(1, 5, 1, 1), [[2, 2]], ones(1, 1, 1, 1, 1, 2), ones(1, 1, 1, 1, 1)),
        ),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


@pytest.mark.skipif(torch.__version__ < "2.8", reason="the compiler's backend needs torch 2.8")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_they_compile_whole(dtype):
    cases = [prepared(case, dtype) for case in list(CASES)[-8:]]

    def total(*inputs):
        rest = iter(inputs)
        return torch.cat([function(*(next(rest) for _ in own)).flatten() for function, own in cases])

    inputs = [each for _, own in cases for each in own]
    torch.testing.assert_close(
        outcome(torch.compile(total, backend="anywarp", fullgraph=True), inputs), outcome(total, inputs)
    )


@pytest.mark.skipif(torch.__version__ < "2.8", reason="a symbolic parameter needs torch 2.8")
def test_parameters_that_the_compiler_holds_as_symbols():
    layer, boxes = anywarp.torch.RoIAlign(2, spatial_scale=0.5), torch.tensor(BOXES)

    def pooled(x, gamma):
        offset = x.new_ones(4, 2, x.shape[2] // 2, 2)
        return layer(x, boxes), anywarp.deform_roi_pool(x, boxes, offset.shape[2:], offset, gamma=gamma)

    compiled = torch.compile(pooled, backend="eager", dynamic=True, fullgraph=True)
    for height, gamma, layer.spatial_scale in [(5, 0.1, 0.5), (5, 0.3, 0.5), (7, 0.3, 0.25)]:
        x = torch.randn(2, 3, height, 6)
        torch.testing.assert_close(compiled(x, gamma), pooled(x, gamma))
