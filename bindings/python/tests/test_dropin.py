"""The drop-in modules, called as the originals' wrappers call them."""

import pickle

import pytest

import anywarp

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")

from dropins import reference, same, zeros


def test_flownet2(module):
    a, b, flow, empty = torch.randn(2, 3, 7, 9), torch.randn(2, 3, 7, 9), torch.randn(2, 2, 7, 9), torch.empty(0)
    want, given, grads = reference(lambda *x: anywarp.correlation(*x, 3, 3, 2, 2, 1), a, b)
    out, got = a.new(), [a.new(), a.new()]
    assert module("correlation_cuda").forward(a, b, empty, empty, out, 3, 3, 2, 2, 1, 1) == 1
    module("correlation_cuda").backward(a, b, empty, empty, given, *got, 3, 3, 2, 2, 1, 1)
    same([out, got], [want, grads])

    for bilinear in [(), (False,)]:
        want, given, grads = reference(lambda *x, rest=bilinear: anywarp.resample2d(*x, 1, *rest), a, flow)
        out, *got = zeros(a, a, flow)
        module("resample2d_cuda").forward(a, flow, out, 1, *bilinear)
        module("resample2d_cuda").backward(a, flow, given, *got, 1, *bilinear)
        same([out, got], [want, grads])

    want, given, grads = reference(lambda x: x.norm(dim=1, keepdim=True), a)
    out, got = zeros(want, a)
    module("channelnorm_cuda").forward(a, out, 2)
    module("channelnorm_cuda").backward(a, out, given, got, 2)
    same([out, [got]], [want, grads])


def test_deformable_convolutions(module):
    inputs = x, offset, weight, bias, mask = [
        torch.randn(shape) for shape in [(2, 4, 9, 8), (2, 24, 5, 6), (5, 4, 3, 2), (5,), (2, 12, 5, 6)]
    ]
    taps, tmp = [(2, 1), (1, 0), (1, 2)], torch.empty(0)
    heights_first, widths_first = (3, 2, 2, 1, 1, 0, 1, 2), (2, 3, 1, 2, 0, 1, 2, 1)
    mmdet, basicsr = module("fork.ops.dcn.deform_conv_cuda"), module("restore.dcn.deform_conv_ext")
    assert mmdet.modulated_deform_conv_cuda_forward is basicsr.modulated_deform_conv_forward

    want, given, grads = reference(lambda *v: torchvision.ops.deform_conv2d(*v, None, *taps), x, offset, weight)
    out, *got = zeros(want, x, offset, weight)
    mmdet.deform_conv_forward_cuda(x, weight, offset, out, tmp, tmp, *widths_first, 1, 2, 64)
    mmdet.deform_conv_backward_input_cuda(x, offset, given, *got[:2], weight, tmp, *widths_first, 1, 2, 64)
    for _ in range(2):
        mmdet.deform_conv_backward_parameters_cuda(x, offset, given, got[2], tmp, tmp, *widths_first, 1, 2, 0.5, 64)
    same([out, got], [want, grads])

    want, given, (dx, doffset, dweight, dbias, dmask) = reference(
        lambda *v: torchvision.ops.deform_conv2d(*v[:4], *taps, v[4]), *inputs
    )
    out, *got = zeros(want, x, weight, bias, offset, mask)
    basicsr.modulated_deform_conv_forward(x, weight, bias, tmp, offset, mask, out, tmp, *heights_first, 1, 2, True)
    basicsr.modulated_deform_conv_backward(
        x, weight, bias, tmp, offset, mask, tmp, *got, given, *heights_first, 1, 2, True
    )
    same([out, got], [want, [dx, dweight, dbias, doffset, dmask]])
    basicsr.modulated_deform_conv_forward(
        x, weight, torch.full([1], torch.nan), tmp, offset, mask, out, tmp, *heights_first, 1, 2, False
    )
    same(out + bias[:, None, None], want)

    same(module("_ext").dcn_v2_forward(x, weight, bias, offset, mask, *heights_first, 2), want)
    same(
        module("_ext").dcn_v2_backward(x, weight, bias, offset, mask, given, *heights_first, 2),
        [dx, doffset, dmask, dweight, dbias],
    )
    layer = module("dcn_v2").DCN(4, 5, 3, 1, 1, deformable_groups=2)
    assert list(layer.state_dict()) == ["weight", "bias", "conv_offset_mask.weight", "conv_offset_mask.bias"]
    same(layer(x), torch.conv2d(x, layer.weight / 2, padding=1))


def test_a_tap_on_the_padding_gives_its_offset_no_gradient(module):
    """In the originals' kernels, a position of exactly -1 is outside. New layers have zero offsets, and so meet it."""
    x, weight, bias, mask = torch.randn(1, 2, 5, 4), torch.randn(3, 2, 3, 2), torch.zeros(3), torch.ones(1, 12, 3, 4)
    offset, taps, tmp = torch.zeros(1, 24, 3, 4), [(2, 1), (1, 1), (1, 2)], torch.empty(0)
    _, given, (want,) = reference(lambda o: torchvision.ops.deform_conv2d(x, o, weight, None, *taps), offset)
    by_tap = want.view(2, 3, 2, 2, 3, 4)
    assert by_tap[:, 0, :, 0, 0].any() and by_tap[:, :, 0, 1, :, 0].any()
    by_tap[:, 0, :, 0, 0] = by_tap[:, :, 0, 1, :, 0] = 0

    same(module("_ext").dcn_v2_backward(x, weight, bias, offset, mask, given, 3, 2, 2, 1, 1, 1, 1, 2, 2)[1], want)
    got = zeros(x, offset)
    module("mmcv._ext").deform_conv_backward_input(x, offset, given, *got, weight, tmp, 2, 3, 1, 2, 1, 1, 2, 1, 1, 2, 1)
    same(got[1], want)
    module("dcn_v2").dcn_v2_conv(x, offset.requires_grad_(), mask, weight, bias, *taps, 2).backward(given)
    same(offset.grad, want)


def test_roi_align_and_nms(module):
    x, rois = torch.randn(2, 3, 8, 9), torch.tensor([[1, 2.2, 1.3, 12.4, 9.1], [0, 3.1, 2.2, 3.3, 2.4]])
    align, mmcv = module("detect.ops.roi_align.roi_align_cuda"), module("mmcv._ext")
    # Version 1 includes the last pixel, and has no half-pixel shift and no least size.
    want, given, grads = reference(
        lambda v: torchvision.ops.roi_align(v, rois + torch.tensor([0, 1, 1, 2, 2]), (3, 2), 0.5, 2, True), x
    )
    out, got = zeros(want, x)
    align.forward_v1(x, rois, 3, 2, 0.5, 2, out)
    align.backward_v1(given, rois, 3, 2, 0.5, 2, got)
    same([out, [got]], [want, grads])

    want, given, grads = reference(lambda v: torchvision.ops.roi_align(v, rois, (3, 2), 0.5, 0, True), x)
    same(
        [align.forward_v2(x, rois, 0.5, 3, 2, 0, True), [align.backward_v2(given, rois, 0.5, 3, 2, *x.shape, 0, True)]],
        [want, grads],
    )
    options = {
        "aligned_height": 3,
        "aligned_width": 2,
        "spatial_scale": 0.5,
        "sampling_ratio": 0,
        "pool_mode": 1,
        "aligned": True,
    }
    mmcv.roi_align_forward(x, rois, out, None, None, **options)
    mmcv.roi_align_backward(given, rois, None, None, got, **options)
    same([out, [got]], [want, grads])

    corners = 30 * torch.rand(200, 2)
    boxes, scores = torch.cat([corners, corners + 10 * torch.rand(200, 2)], 1), torch.rand(200)
    dets, kept = (
        torch.cat([boxes, scores[:, None]], 1),
        torchvision.ops.nms(boxes + torch.tensor([0, 0, 1, 1]), scores, 0.3),
    )
    for name in ("nms_cpu", "nms_cuda"):
        same(module(f"detect.ops.nms.{name}").nms(dets, 0.3), kept.sort().values)
    same(mmcv.nms(boxes, scores, iou_threshold=0.3, offset=0), torchvision.ops.nms(boxes, scores, 0.3))
    halves = torch.tensor([[0, 0, 9, 4, 0.8], [0, 0, 9, 9, 0.9]])
    same(
        module("detect.ops.nms.nms_cpu").soft_nms(halves, 0.3, 1, 0.5, 0.01)[:, 4:], torch.tensor([[0.9, 1], [0.4, 0]])
    )


def test_other_correlations_and_attention(module):
    a, b, options = torch.randn(2, 3, 9, 8), torch.randn(2, 3, 9, 8), [(3, 1), (3, 5), (2, 1), (1, 0), (1, 2), (2, 1)]
    want, given, grads = reference(lambda *x: anywarp.spatial_correlation(*x, *options), a, b)
    same(module("spatial_correlation_sampler").SpatialCorrelationSampler(*options)(a, b), want)
    names = [
        "kH",
        "kW",
        "patchH",
        "patchW",
        "padH",
        "padW",
        "dilationH",
        "dilationW",
        "dilation_patchH",
        "dilation_patchW",
        "dH",
        "dW",
    ]
    sizes, (out, *got) = dict(zip(names, [3, 1, 3, 5, 1, 0, 1, 2, 2, 1, 2, 1])), zeros(want, a, b)
    same(module("spatial_correlation_sampler_backend").backward(a, b, given, *sizes.values()), grads)
    module("mmcv._ext").correlation_forward(a, b, out, **sizes)
    module("mmcv._ext").correlation_backward(given, a, b, *got, **sizes)
    same([out, got], [want, grads])

    def look_up(first, second, coords):
        volume = torch.einsum("bhwc,byxc->bhwyx", first, second)[:, None].expand(-1, 2, -1, -1, -1, -1)
        steps = torch.cartesian_prod(*[torch.arange(-1.0, 2)] * 2)
        grid = (coords.reshape(-1, 1, 1, 2) + steps) / torch.tensor([2, 1.5]) - 1
        return (
            torch.nn.functional.grid_sample(volume.reshape(-1, 1, 4, 5), grid, align_corners=True)
            .view(2, 2, 6, 7, 9)
            .movedim(4, 2)
        )

    inputs = [torch.randn(2, 6, 7, 3), torch.randn(2, 4, 5, 3), 5 * torch.rand(2, 2, 6, 7, 2)]
    want, given, grads = reference(look_up, *inputs)
    same(
        [module("alt_cuda_corr").forward(*inputs, 1), module("alt_cuda_corr").backward(*inputs, given, 1)],
        [[want], grads],
    )

    value, locations, weights = torch.randn(1, 14, 2, 3), torch.rand(1, 5, 2, 2, 3, 2), torch.rand(1, 5, 2, 2, 3)
    sizes, attention = torch.tensor([[3, 4], [2, 1]]), module("MultiScaleDeformableAttention")
    want, given, grads = reference(lambda v, *rest: anywarp.ms_deform_attn(v, sizes, *rest), value, locations, weights)
    inputs = [value, sizes, torch.tensor([0, 12]), locations, weights]
    same(
        [attention.ms_deform_attn_forward(*inputs, 64), attention.ms_deform_attn_backward(*inputs, given, 64)],
        [want, grads],
    )
    same(module("mmcv._ext").ms_deform_attn_forward(*inputs, im2col_step=64), want)


@pytest.mark.parametrize(("patch", "step", "stride"), [((4, 2), (2, 3), 1), ((2, 3), (5, 2), 2), ((2, 4), (1, 4), 3)])
def test_an_even_patch_has_the_shifts_of_the_cuda_kernels(module, patch, step, stride):
    def correlate(first_shift, a, b):
        padded = torch.nn.functional.pad(b, [9] * 4)
        ys, xs = ([9 - first_shift(p, q) + q * index for index in range(p)] for p, q in zip(patch, step))
        products = torch.stack([(a * padded[..., y : y + 7, x : x + 8]).sum(1) for y in ys for x in xs], 1)
        return torch.nn.functional.avg_pool2d(products, 3, stride, 1, divisor_override=1).unflatten(1, patch)

    a, b, options = torch.randn(2, 3, 7, 8), torch.randn(2, 3, 7, 8), (3, patch, stride, 1, 1, step)
    same(anywarp.spatial_correlation(a, b, *options), correlate(lambda p, q: (p - 1) // 2 * q, a, b))

    want, given, grads = reference(lambda *x: correlate(lambda p, q: (p - 1) * q // 2, *x), a, b)
    sampler, leaves = module("spatial_correlation_sampler"), [each.clone().requires_grad_() for each in (a, b)]
    got = pickle.loads(pickle.dumps(sampler.SpatialCorrelationSampler(*options)))(*leaves)
    same([got, torch.autograd.grad(got, leaves, given)], [want, grads])
    same(sampler.spatial_correlation_sample(a, b, *options), want)

    sizes, compiled = (3, 3, *patch, 1, 1, 1, 1, *step, stride, stride), module("spatial_correlation_sampler_backend")
    same([compiled.forward(a, b, *sizes), compiled.backward(a, b, given, *sizes)], [want, grads])
    out, *got = zeros(want, a, b)
    module("mmcv._ext").correlation_forward(a, b, out, *sizes)
    module("mmcv._ext").correlation_backward(given, a, b, *got, *sizes)
    same([out, got], [want, grads])


def test_arguments_that_contradict_the_tensors_are_errors(module):
    x, offset, mask, weight, bias, out = (
        torch.ones(shape) for shape in [(1, 4, 3, 3), (1, 4, 3, 3), (1, 2, 3, 3), (6, 4, 1, 1), (6,), (1, 6, 3, 3)]
    )
    mmcv, tmp, taps = module("mmcv._ext"), torch.empty(0), (1, 1, 0, 0, 1, 1)
    attention = [torch.ones(1, 5, 1, 1), torch.tensor([[2, 2], [1, 1]]), torch.tensor([1, 0])]
    attention += [torch.ones(1, 1, 1, 2, 1, 2), torch.ones(1, 1, 1, 2, 1)]

    def version1(width, group, deformable_group, out=out):
        mmcv.deform_conv_forward(x, weight, offset, out, tmp, tmp, width, 1, *taps, group, deformable_group, 1)

    version1(1, 1, 2)
    for call, words in [
        (lambda: version1(1, 1, 1), "deformable_group=1"),
        (lambda: version1(1, 2, 2), "group=2"),
        (lambda: version1(3, 1, 2), "3 wide"),
        (lambda: version1(1, 1, 2, out[:, :5]), "the tensor for it"),
        (
            lambda: mmcv.modulated_deform_conv_forward(
                x, weight, bias, tmp, offset, mask, out, tmp, 1, 1, *taps, 1, 4, True
            ),
            "deformable_group=4",
        ),
        (
            lambda: module("_ext").dcn_v2_backward(x, weight, bias, offset, mask, out, 1, 1, *taps, 1),
            "deformable_group",
        ),
        (lambda: module("dcn_v2").DCNv2(4, 6, 1, 1, 0)(x, offset, mask), "deformable_group=1"),
        (lambda: module("dcn_v2").dcn_v2_conv(x, offset, mask, weight, bias, 1, 0, 1, 1), "deformable_group=1"),
        (lambda: mmcv.ms_deform_attn_forward(*attention, 64), "level_start_index"),
        (lambda: anywarp.ms_deform_attn(attention[0], [(2, 2.5), (1, 1)], *attention[3:]), "whole pixels"),
        (lambda: mmcv.roi_align_forward(x, torch.zeros(1, 5), out, None, None, 3, 3, 1.0, 0, -1, True), "pool_mode"),
        (lambda: mmcv.nms(torch.ones(3, 4), torch.ones(2), 0.5, 0), "scores"),
        (lambda: module("detect.ops.nms.nms_cpu").nms(torch.ones(5, 4), 0.5), "a score"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_no_images_boxes_or_points(module):
    x, none, rois, tmp = torch.ones(1, 2, 3, 3), torch.ones(0, 2, 3, 3), torch.ones(0, 5), torch.empty(0)
    align, nms, mmcv = (
        module("detect.ops.roi_align.roi_align_cuda"),
        module("detect.ops.nms.nms_cpu"),
        module("mmcv._ext"),
    )
    out, got = x.new(), torch.zeros_like(x)
    align.forward_v1(x, rois, 3, 3, 1.0, 2, out)
    align.backward_v1(none, rois, 3, 3, 1.0, 2, got)
    same([out, got, align.backward_v2(none, rois, 1.0, 3, 3, *x.shape, 2, True)], [none, 0 * x, 0 * x])
    for dets in (rois, tmp):
        assert nms.nms(dets, 0.5).shape == (0,) and nms.soft_nms(dets, 0.5, 1, 0.5, 0.1).shape == (0, 6)
    assert mmcv.nms(rois[:, :4], tmp, 0.5, 0).shape == (0,)

    module("correlation_cuda").forward(none, none, tmp, tmp, out := torch.ones(7), 1, 1, 1, 1, 1, 1)
    assert out.shape == (0, 9, 3, 3)
    sample = module("spatial_correlation_sampler").spatial_correlation_sample
    assert sample(none, none, patch_size=2, dilation_patch=2).shape == (0, 2, 2, 3, 3)
    inputs = none, torch.ones(2, 2, 1, 1), torch.ones(2), none, none[:, :1]
    assert not any(each.any() for each in module("_ext").dcn_v2_backward(*inputs, none, 1, 1, 1, 1, 0, 0, 1, 1, 1))
    for batch, count, height in [(0, 1, 3), (1, 0, 3), (1, 1, 0)]:
        inputs = [torch.ones(batch, height, 3, 2), torch.ones(batch, 4, 4, 2), torch.ones(batch, count, height, 3, 2)]
        (got,) = module("alt_cuda_corr").forward(*inputs, 1)
        assert got.shape == (batch, count, 9, height, 3)
        same(module("alt_cuda_corr").backward(*inputs, got, 1), zeros(*inputs))


def test_what_we_lack_raises_by_name_when_it_is_called(module):
    for name, function in [
        ("mmcv._ext", "ball_query_forward"),
        ("old.ops.masked_conv.masked_conv2d_cuda", "forward"),
    ]:
        found = getattr(module(name), function)
        with pytest.raises(NotImplementedError, match=f"{name}.{function}"):
            found()


def test_broken_builds_are_passed_over_and_other_modules_are_not_hidden(python):
    files = {
        "correlation_cuda.py": "raise ImportError('undefined symbol')",
        "_ext.py": "unrelated = True",
        "dcn_v2.py": "own = True",
        "built/_ext.so": "not a library, but it has dcn_v2_forward in it",
        "other/_ext/__init__.py": "unrelated = True",
        "mmcv/_ext.py": "def ball_query_forward(): return 'theirs'",
    }
    script = """
        import anywarp
        anywarp.install()
        import correlation_cuda, _ext, dcn_v2, built._ext, other._ext, mmcv._ext
        assert _ext.unrelated is other._ext.unrelated is dcn_v2.own is True
        assert "dcn_v2_forward" in vars(built._ext) and "forward" in vars(correlation_cuda)
        assert mmcv._ext.ball_query_forward() == "theirs"
    """
    python(script, files=files)
