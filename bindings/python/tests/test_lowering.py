"""Each rule of the `torch.compile` backend against eager mode, with its gradients."""

import pytest

import anywarp

torch = pytest.importorskip("torch", "2.8")
torchvision = pytest.importorskip("torchvision")
usage = pytest.importorskip("anywarp.torch._compile.usage")
F, ops = torch.nn.functional, torchvision.ops


def weight(x, *shape):
    """Depends on `x`, so that it has a gradient."""
    count = torch.Size(shape).numel()
    return x.flatten().repeat(count // x.numel() + 1)[:count].view(shape) * 0.3


def boxes(x):
    return torch.tensor([[0, 0.3, 1.2, 5.1, 4.4], [1, -2, 2.2, 12.1, 6.9]])


def index(x):
    return (x[0, 0, 0, :5] * 100).long() % 4


def batch_norm(x, training):
    mean, variance = x[0, :, 0, 0].detach().clone(), x[0, :, 0, 1].detach().abs() + 0.5
    return F.batch_norm(x, mean, variance, x[0, :, 1, 0], x[0, :, 2, 0], training), mean, variance


def assigned(x):
    y = x.clone()
    y[:, 1:3, ::2] = x[:, :2, :4] * 2
    y[0, :, 3] += 1
    y[y > 1] = 0.5
    return y


def attention(x, **options):
    return F.scaled_dot_product_attention(x, x.flip(2)[:, :, :5], x[:, :, 1:6].cos(), **options)


# `x` has the shape [2, 6, 7, 9].
CASES = {
    "convolution": lambda x: [
        F.conv2d(x, weight(x, 10, 6, 3, 3), x[0, 0, 0, :5].repeat(2), padding=1),
        F.conv2d(x, weight(x, 2, 6, 3, 2), padding=(2, 0)),
        F.conv2d(x, weight(x, 9, 2, 3, 4), stride=(2, 3), padding=(1, 2), groups=3),
        F.conv2d(x, weight(x, 6, 1, 3, 3), padding=2, dilation=2, groups=6),
        F.conv2d(x, weight(x, 2, 3, 2, 3), padding=3, dilation=(2, 1), groups=2),
        F.conv2d(x, weight(x, 4, 6, 2, 2), stride=2, dilation=3),
        F.conv2d(x, weight(x, 8, 6, 1, 1), stride=2),
        F.conv1d(x.flatten(2), weight(x, 4, 6, 5), stride=2, padding=1),
        F.conv3d(x.detach()[:, None], weight(x, 3, 1, 3, 2, 3).detach(), stride=(2, 1, 1), padding=1),
    ],
    "transposed": lambda x: [
        F.conv_transpose2d(x, weight(x, 6, 4, 4, 4), x[0, 0, 0, :4], stride=2, padding=1),
        F.conv_transpose2d(x, weight(x, 6, 2, 3, 3), stride=2, padding=1, output_padding=1, groups=2),
        F.conv_transpose2d(x, weight(x, 6, 2, 2, 3), dilation=2, output_padding=1),
        F.conv_transpose1d(x.flatten(2), weight(x, 6, 3, 3), stride=3),
    ],
    "norms": lambda x: [
        *batch_norm(x, True),
        *batch_norm(x, False),
        F.batch_norm(x.view(-1, 9), None, None, training=True),
        F.instance_norm(x),
        F.group_norm(x, 3, x[0, :, 0, 0], x[0, :, 0, 1]),
        F.layer_norm(x, [7, 9], x[0, 0], x[0, 1]),
        F.normalize(x),
    ],
    "pooling": lambda x: [
        *F.max_pool2d(x, 3, 2, 1, return_indices=True),
        F.max_pool2d(x.round(), (2, 3), dilation=(2, 1), ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.avg_pool2d(x, (2, 4), ceil_mode=True),
        F.adaptive_avg_pool2d(x, (3, 4)),
        F.adaptive_avg_pool2d(x, 1),
        F.fold(F.unfold(x, (2, 3), (2, 1), 1, 2).sin(), (7, 9), (2, 3), (2, 1), 1, 2),
    ],
    "resizing": lambda x: [
        *(F.interpolate(x, (11, 4), mode=mode) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")),
        F.interpolate(x, scale_factor=(1.7, 2), mode="nearest"),
        F.interpolate(x, scale_factor=0.6, mode="bilinear", antialias=True),
        F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True),
        *(F.pad(x, (2, 1, 3, 0), mode) for mode in ("reflect", "replicate", "circular")),
        F.pad(x, (1, -2, 0, 1, 2, 0), value=1.5),
        F.pixel_unshuffle(F.pixel_shuffle(x[:, :4], 2).cos(), 2),
    ],
    "activations": lambda x: [
        *(each(x) for each in (F.relu, F.relu6, F.gelu, F.silu, F.elu, F.selu, F.softplus, F.hardswish, F.mish)),
        *(each(x) for each in (torch.sigmoid, torch.tanh, torch.erf, torch.abs, torch.exp, torch.ceil, F.logsigmoid)),
        F.leaky_relu(x, 0.2),
        F.gelu(x, approximate="tanh"),
        F.prelu(x, x[0, :, 0, 0]),
    ],
    "arithmetic": lambda x: [
        (x.abs() + 1).rsqrt() - x[:1, :, :1] / (2 + x.sin()) + x**2 + (x.abs() + 1) ** 0.3 + x.abs().log1p(),
        x.clamp(-0.5, 0.7) + x.clamp(max=0) + torch.maximum(x, x.flip(1)) + x % 0.7 + 1 / (x * x + 1),
        torch.where((x > 0) & ~(x >= 1) | (x != x.flip(0)) ^ (x < -1), x, 2.0),
        (x * 5).long() // 3 + (x * 5).int() % -4,
        x.masked_fill(x < 0, -torch.inf).exp(),
    ],
    "sums": lambda x: [
        *(x.sum(), x.sum((0, 2)), x.mean(-1, True), x.amax((1, 3)), x.min(), x.argmax(2), *x.max(1), x.cumsum(2)),
        *(x.var(1), x.std((2, 3), correction=0), (x > 2).any(1), (x > 0).sum(), x.norm(dim=1)),
        *(x.softmax(1), x.log_softmax(-1), x.logsumexp(2)),
        *(
            F.mse_loss(x, x.flip(0)),
            F.l1_loss(x, x.flip(0)),
            F.binary_cross_entropy_with_logits(x, x.flip(1).sigmoid()),
        ),
    ],
    "products": lambda x: [
        F.linear(x, weight(x, 5, 9), x[0, 0, 0, :5]),
        x @ x.mT,
        torch.einsum("nchw,nkhw->nck", x, x.cos()),
        attention(x),
        attention(x, is_causal=True, scale=0.2),
        attention(x, attn_mask=x[0, 0, :, :5] > -0.5),
    ],
    "movement": lambda x: [
        torch.cat([x, x.cos()[:, :2]], 1).permute(0, 2, 3, 1)[..., 1::2].sin(),
        torch.stack(x.exp().chunk(2, 1), -1).unbind(2)[3].roll((1, -2), (1, 2)),
        x[:1].expand(3, -1, -1, -1).transpose(1, 2).reshape(21, -1).tanh(),
        assigned(x),
    ],
    "indexing": lambda x: [
        x[:, index(x)],
        x[:, index(x), :, index(x) - 3],
        x[:, :, index(x)[:, None], index(x)],
        x.index_select(3, index(x)),
        x.gather(2, index(x).view(1, 1, 5, 1).expand(2, 6, 5, 9)),
        F.embedding(index(x), x[0, 0]),
    ],
    "samplers": lambda x: [
        F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).sin(), padding_mode="border", align_corners=False),
        ops.deform_conv2d(x, x.repeat(1, 3, 1, 1), weight(x, 4, 6, 3, 3), padding=1),
        ops.deform_conv2d(x, x[:, :2], weight(x, 4, 3, 1, 1), x[0, :4, 0, 0], mask=x[:, 2:3].sigmoid()),
        ops.roi_align(x, boxes(x), (2, 3), 0.9, aligned=True),
    ],
    "ours": lambda x: [
        anywarp.correlation(x, x.flip(0), max_displacement=2),
        anywarp.spatial_correlation(x, x.flip(0), patch_size=(1, 3)),
        anywarp.resample2d(x, x[:, :2].sin()),
        anywarp.channelnorm(x),
        anywarp.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), "bicubic"),
        anywarp.deform_conv2d(x, x[:, :2], weight(x, 4, 6, 1, 1), mask=x[:, 2:3]),
        anywarp.roi_align(x, boxes(x), 2),
        anywarp.ms_deform_attn(
            x.view(2, 42, 3, 3), [[6, 7]], x.view(2, 21, 3, 1, 3, 2), x.view(2, 21, 3, 1, 3, 2)[..., 0]
        ),
    ],
}


def outputs_and_gradients(function, x, mixing):
    x, mixing = x.clone().requires_grad_(), mixing.clone().requires_grad_()
    outputs, random = function(x, mixing), torch.Generator().manual_seed(1)
    tracked = [each for each in outputs if each.requires_grad]
    given = [torch.randn(each.shape, generator=random) for each in tracked]
    return outputs, torch.autograd.grad(tracked, [x, mixing], given)


@pytest.mark.parametrize("name", CASES)
def test_a_rule_gives_eager_modes_results_and_gradients(name, backend):
    def function(x, mixing):
        # The product makes all that follows worth running in the engine.
        return CASES[name](x @ mixing)

    torch.manual_seed(0)
    torch.compiler.reset()
    x, mixing = torch.randn(2, 6, 7, 9), torch.randn(9, 9) / 3
    compiled = torch.compile(function, backend="anywarp", fullgraph=True, options={"backend": backend})
    with usage.watched() as used:
        got = outputs_and_gradients(compiled, x, mixing)
    for mine, theirs in zip(got, outputs_and_gradients(function, x, mixing)):
        for at, (one, other) in enumerate(zip(mine, theirs)):
            scale = max(other.detach().float().abs().max().item(), 1)
            torch.testing.assert_close(one, other, rtol=0, atol=2e-5 * scale, msg=lambda text, at=at: f"{at}: {text}")
            assert one.is_contiguous() == other.is_contiguous(), at
    assert not [key for key in used.in_torch if "worth" not in key[1]]
    assert used.pieces == 2
