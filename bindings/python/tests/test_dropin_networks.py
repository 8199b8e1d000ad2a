"""The drop-in modules of CenterNet, PWC-Net, RAFT-Stereo, StyleGAN2, InternImage, DCNv4 and detectron2."""

import importlib
import itertools

import pytest

import anywarp

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")

from dropins import reference, same, zeros

F, EMPTY = torch.nn.functional, torch.empty(0)


def test_centernet_and_detectron2(module):
    inputs = x, weight, bias, offset, mask = [
        torch.randn(shape) for shape in [(2, 4, 9, 8), (5, 4, 3, 2), (5,), (2, 24, 5, 6), (2, 12, 5, 6)]
    ]
    taps, sizes = [(2, 1), (1, 0), (1, 2)], (3, 2, 2, 1, 1, 0, 1, 2)
    want, given, grads = reference(lambda v, w, b, o, m: torchvision.ops.deform_conv2d(v, o, w, b, *taps, m), *inputs)
    module("nets.DCNv2._ext")
    from nets.DCNv2._ext import dcn_v2

    out, *got = zeros(want, *inputs)
    dcn_v2.dcn_v2_cuda_forward(x, weight, bias, EMPTY, offset, mask, out, EMPTY, *sizes, 2)
    dcn_v2.dcn_v2_cuda_backward(x, weight, bias, EMPTY, offset, mask, EMPTY, *got, given, *sizes, 2)
    same([out, got], [want, grads])
    with pytest.raises(RuntimeError, match="deformable_group=3 does not divide the 4 input channels"):
        dcn_v2.dcn_v2_cuda_forward(x, weight, bias, EMPTY, offset, mask, out, EMPTY, *sizes, 3)

    want, given, grads = reference(lambda w: torchvision.ops.deform_conv2d(x, offset, w, None, *taps), weight)
    (got,), compiled = zeros(weight), module("detectron2._C")
    compiled.deform_conv_backward_filter(x, offset, given, got, EMPTY, EMPTY, 2, 3, 1, 2, 0, 1, 2, 1, 1, 2, 1, 2)
    same([got], grads)
    assert module("groundingdino._C").ms_deform_attn_forward is module("mmcv._ext").ms_deform_attn_forward


@pytest.mark.parametrize(("name", "multiply"), itertools.product(["", "1d"], [1, 0]))
def test_pwcnet(module, name, multiply):
    def correlate(a, b):
        """With a pad of 4, a kernel of 3, a reach of 3, and strides of 2. Windows start at the reach."""
        a, b, ys = F.pad(a, (4, 4, *[0 if name else 4] * 2)), F.pad(b, (4, 4, *[0 if name else 4] * 2)), (-2, 0, 2)
        moved = [b.roll((-y, -x), (2, 3)) for y in ([0] if name else ys) for x in ys]
        costs = torch.stack([(a * each if multiply else (a - each).abs()).mean(1) for each in moved], 1)
        return F.avg_pool2d(costs[:, :, slice(None) if name else slice(3, -3), 3:-3], 3, 2)

    a, b, sizes = torch.randn(2, 3, 7, 9), torch.randn(2, 3, 7, 9), (4, 3, 3, 2, 2, multiply)
    want, given, grads = reference(correlate, a, b)
    same(getattr(importlib.import_module("correlation_package.modules.corr"), f"Correlation{name}")(*sizes)(a, b), want)
    compiled, out, got = module("own.correlation_package._ext.corr"), a.new(), zeros(a, b)
    getattr(compiled, f"corr{name}_cuda_forward")(a, b, EMPTY, EMPTY, out, *sizes)
    getattr(compiled, f"corr{name}_cuda_backward")(a, b, EMPTY, EMPTY, given, *got, *sizes)
    same([out, got], [want, grads])


def test_the_samplers_older_calls(module, tmp_path):
    a, b = torch.randn(2, 3, 9, 8), torch.randn(2, 3, 9, 8)
    want, given, grads = reference(lambda *x: anywarp.spatial_correlation(*x, 3, (3, 5), (2, 1), 1, 1, (2, 3)), a, b)
    compiled, sizes = module("spatial_correlation_sampler_backend"), (3, 3, 3, 5, 1, 1, 2, 3, 2, 1)
    same([compiled.forward(a, b, *sizes), compiled.backward(a, b, given, *sizes)], [want, grads])
    sampler = module("spatial_correlation_sampler.spatial_correlation_sampler")
    same(sampler.SpatialCorrelationSamplerFunction(3, (3, 5), (2, 1), 1, (2, 3))(a, b), want)
    same(sampler.SpatialCorrelationSamplerFunction.apply(a, b, 3, (3, 5), (2, 1), 1, 1, (2, 3)), want)
    same(sampler.spatial_correlation_sample(a, b, 3, 3, 1, 0, 2), anywarp.spatial_correlation(a, b, 3, 3, dilation=2))
    with pytest.warns(UserWarning, match="dilation_patch"):
        got = sampler.spatial_correlation_sample(a, b, 1, 3, 1, 0, 2)
    same(got, anywarp.spatial_correlation(a, b, 1, 3, dilation_patch=2))
    # The layer has had `dilation` in that place in every version.
    same(sampler.SpatialCorrelationSampler(1, 3, 1, 0, 2)(a, b), anywarp.spatial_correlation(a, b, 1, 3))
    (tmp_path / "early").mkdir()
    (tmp_path / "early/spatial_correlation_sampler.py").write_text("dilation_patchH = 'theirs'")
    assert module("early.spatial_correlation_sampler").dilation_patchH == "theirs"


def test_raft_stereo(module):
    def look_up(volume):
        distances = coords[:, :1, ..., None] + torch.arange(-2, 3).view(5, 1, 1, 1) - torch.arange(6)
        return ((1 - distances.abs()).clamp(min=0) * volume[:, None]).sum(4)

    volume, coords = torch.randn(2, 3, 4, 6), 9 * torch.rand(2, 2, 3, 4) - 2
    want, given, grads = reference(look_up, volume)
    sampler = module("corr_sampler")
    same([sampler.forward(volume, coords, 2), sampler.backward(volume, coords, given, 2)], [[want], grads])


def test_upfirdn2d(module):
    x, kernel = torch.randn(2, 3, 5, 6), torch.randn(3, 4)
    spread = torch.zeros(6, 1, 15, 12)
    spread[..., ::3, ::2] = x.view(6, 1, 5, 6)
    want = F.conv2d(F.pad(spread, (2, -1, 0, 3)), kernel.flip(0, 1)[None, None], stride=(2, 1)).view(2, 3, 8, 10)
    sizes = dict(zip("up_x up_y down_x down_y pad_x0 pad_x1 pad_y0 pad_y1".split(), [2, 3, 1, 2, 2, -1, 0, 3]))  # noqa: SIM905
    same(module("sr.upfirdn2d_ext").upfirdn2d(x.movedim(1, 3), kernel, *sizes.values()), want.movedim(1, 3))
    same(module("mmcv._ext").upfirdn2d(x.movedim(1, 3), kernel, **sizes), want.movedim(1, 3))
    same(module("mmcv._ext").upfirdn2d(x, kernel.flip(0, 1), *sizes.values(), True, 3.0), 3 * want)


def test_biases_with_activations(module):
    x, bias, mmcv = torch.randn(3, 4, 5).double(), torch.randn(4).double(), module("mmcv._ext")
    fused = module("sr.fused_act_ext").fused_bias_act
    want, given, grads = reference(lambda v: 1.5 * F.leaky_relu(v + bias[:, None], 0.1), x)
    same([fused(x, bias, EMPTY, 3, 0, 0.1, 1.5), fused(given, EMPTY, want, 3, 1, 0.1, 1.5)], [want, grads[0]])
    same(mmcv.fused_bias_leakyrelu(x, bias, EMPTY, act=1, grad=0, alpha=0.1, scale=2), 2 * (x + bias[:, None]))
    with pytest.raises(ValueError, match="bias has 3 values"):
        fused(x, bias[:3], EMPTY, 3, 0, 0.1, 1.5)

    functions = [lambda v: v, F.relu, F.leaky_relu, torch.tanh, torch.sigmoid, F.elu, F.selu, F.softplus, F.silu]
    for act, function in enumerate(functions, 1):
        leaf, options, again = x.clone().requires_grad_(), (1, act, 0.01, 1.5, 1.2), torch.randn_like(x)
        y = (1.5 * function(leaf + bias[:, None])).clamp(-1.2, 1.2)
        (first,) = torch.autograd.grad(y, leaf, given, create_graph=True)
        (second,) = torch.autograd.grad(first + 0 * leaf, leaf, again)
        got = [
            mmcv.bias_act(x, bias, EMPTY, EMPTY, EMPTY, 0, *options),
            mmcv.bias_act(given, bias, x, y, EMPTY, 1, *options),
            mmcv.bias_act(again, bias, x, y, given, 2, *options),
        ]
        torch.testing.assert_close(got, [y, first, second])


def test_dcnv3_and_dcnv4(module):
    x, offset, mask = torch.randn(2, 7, 8, 6), torch.randn(2, 4, 4, 32), torch.randn(2, 4, 4, 16)
    options = {"kernel_size": 3, "stride": (2, 1), "padding": (1, 0), "dilation": (1, 2), "offset_scale": 1.5}
    sizes, three = (3, 3, 2, 1, 1, 0, 1, 2, 2, 3, 1.5), module("DCNv3")
    want, given, grads = reference(lambda *v: anywarp.dcnv3(*v, **options, remove_center=True), x, offset, mask)
    same(three.dcnv3_forward(x, offset, mask, *sizes, 256, 1), want)
    same(three.dcnv3_backward(x, offset, mask, *sizes, given, 256, 1), grads)
    with pytest.raises(ValueError, match="remove_center=False, mask needs 18"):
        three.dcnv3_forward(x, offset, mask, *sizes, 256)
    with pytest.raises(ValueError, match="group=4"):
        three.dcnv3_forward(x, offset, mask, *sizes[:8], 4, 3, 1.5, 256, 1)

    def packed(offset, mask):
        return F.pad(torch.cat([each.unflatten(3, (2, -1)) for each in (offset, mask)], 4).flatten(3), (0, 8))

    four = module("DCNv4.ext")
    same(four.dcnv4_forward(x, packed(offset, mask), *sizes, 256, 1, 8, 64, False), want)
    got = four.dcnv4_backward(x, packed(offset, mask), *sizes, 256, given, 1, 8, 64, False)
    same(got, [grads[0], packed(*grads[1:])])


def test_dcnv3_has_a_version(python):
    script = """
        import importlib.metadata, importlib.util, sys, anywarp
        is_there = importlib.util.find_spec("pkg_resources") is not None
        anywarp.install()
        import pkg_resources, DCNv3
        assert pkg_resources.get_distribution("DCNv3").version == importlib.metadata.version("DCNv3") == "1.1"
        assert ("pkg_resources" in sys.modules) == is_there
    """
    python(script)


def test_dcnv4s_attention_and_layers(module):
    def attend(value, packed):
        weights = packed[..., 12:].softmax(3).unflatten(3, (2, 3))
        return anywarp.ms_deform_attn(value, levels[0], packed[..., :12].unflatten(3, (2, 3, 2)), weights)

    levels, layers = (torch.tensor([[3, 4], [2, 1]]), torch.tensor([0, 12])), module("DCNv4")
    value, packed, four = torch.randn(1, 14, 2, 3), torch.rand(1, 5, 2, 18), importlib.import_module("DCNv4.ext")
    want, given, grads = reference(attend, value, packed)
    same(four.flash_deform_attn_forward(value, *levels, packed, 64, 3, 8, 64), want)
    same(four.flash_deform_attn_backward(value, *levels, packed, given, 64, 3, 8, 64), grads)
    with pytest.raises(ValueError, match="K=4"):
        four.flash_deform_attn_forward(value, *levels, packed, 64, 4, 8, 64)

    # With no offsets and a mask of ninths, the layer blurs.
    layer, x = layers.DCNv4(4, group=1, without_pointwise=True), torch.randn(1, 4, 5, 6)
    assert {name: each.shape for name, each in layer.state_dict().items()}["offset_mask.weight"] == (32, 4)
    layer.offset_mask.bias.data[18:] = 1 / 9
    same(layer(x.flatten(2).mT, (5, 6)), F.avg_pool2d(x, 3, 1, 1).flatten(2).mT)
    layer = layers.FlashDeformAttn(6, 2, 2, 3)
    layer(torch.randn(1, 5, 6), torch.rand(1, 5, 2, 2), value.flatten(2), *levels).square().sum().backward()
    assert all(each.grad.any() for each in layer.parameters())
    is_padding = torch.ones(value.shape[:2], dtype=torch.bool)
    masked = layer(torch.randn(1, 5, 6), torch.rand(1, 5, 2, 2), value.flatten(2), *levels, is_padding)
    torch.testing.assert_close(masked, layer.output_proj.bias.expand_as(masked))


def test_load_gives_ours_for_what_we_know_and_own_python_is_left_alone(python):
    files = {
        "act.cpp": 'm.def("fused_bias_act", &act);',
        "adam.cpp": 'm.def("adam", &adam);',
        "corr.cpp": 'm.def("forward", &f); m.def("backward", &b);',
        "DCNv3.py": "class Own: pass",
        "core/corr_sampler.py": "def own(): pass",
        "renamed/dcn_v2_func.py": "from ._ext import dcn_v2",
    }
    script = """
        import importlib.util, anywarp
        anywarp.install()
        import DCNv3, core.corr_sampler, renamed.dcn_v2_func
        assert DCNv3.Own and "own" in vars(core.corr_sampler) and renamed.dcn_v2_func.dcn_v2.dcn_v2_cuda_forward
        from DCNv2.dcn_v2 import DCN
        assert importlib.util.find_spec("core._ext") is None

        importlib.util.find_spec("torch.utils.cpp_extension")
        from torch.utils import cpp_extension
        cpp_extension._jit_compile = lambda *_, **__: "compiled"
        assert "fused_bias_act" in vars(cpp_extension.load("mine", sources=["act.cpp", "absent.cu"], verbose=True))
        assert "upfirdn2d" in vars(cpp_extension.load(name="upfirdn2d", sources="absent.cpp"))
        assert "backward" in vars(cpp_extension.load("correlation_cuda", ["corr.cpp"]))
        for name, sources in [("fused", ["adam.cpp"]), ("fused", ["adam.cpp", "act.cpp"]), ("other", ["corr.cpp"])]:
            assert cpp_extension.load(name, sources) == "compiled", sources
    """
    python(script, files=files)
