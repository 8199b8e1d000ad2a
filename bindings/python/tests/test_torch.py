"""Tensors, gradients and layers, against PyTorch's and torchvision's own."""

import copy
import inspect
import itertools
import pickle

import numpy
import pytest

import anywarp

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def agree(ours, theirs, inputs):
    """In the result and in every gradient."""
    given, results = None, []
    for function in (ours, theirs):
        leaves = [each.clone().requires_grad_() for each in inputs]
        output = function(*leaves)
        given = torch.randn_like(output) if given is None else given
        results.append([output, *torch.autograd.grad(output, leaves, given)])
    for got, want in zip(*results):
        assert got.shape == want.shape and (got - want).abs().max() <= 2e-5 * want.abs().max()


@pytest.mark.parametrize(
    "options",
    list(itertools.product(["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"], [False, True])),
)
def test_grid_sample_is_torchs(options):
    inputs = [torch.randn(2, 3, 6, 9), 1.5 * torch.randn(2, 7, 5, 2)]
    agree(anywarp.torch.GridSample(*options), lambda *x: F.grid_sample(*x, *options), inputs)


def test_deformable_convolution_is_torchvisions(backend):
    inputs = [torch.randn(shape) for shape in [(2, 12, 9, 8), (2, 36, 5, 6), (10, 6, 3, 2), (10,), (2, 18, 5, 6)]]

    def call(function, **more):
        return lambda *x: function(*x[:4], (2, 1), (1, 0), (1, 2), x[4], **more)

    agree(call(anywarp.deform_conv2d, backend=backend), call(torchvision.ops.deform_conv2d), inputs)


@pytest.mark.parametrize("count", [2, 3])
def test_deformable_sampling_is_a_convolution_that_picks_each_tap(count):
    inputs = [torch.randn(shape) for shape in [(2, 3, 5, 6), (2, 4, 3, 5), (2, 2, 3, 5)]][:count]
    layer, weight = (
        pickle.loads(pickle.dumps(anywarp.torch.DeformSample((1, 2), (2, 1)))),
        torch.eye(6).view(6, 3, 1, 2),
    )
    agree(
        layer,
        lambda x, offset, mask=None: torchvision.ops.deform_conv2d(x, offset, weight, None, (2, 1), mask=mask),
        inputs,
    )


@pytest.mark.parametrize("name", [name for name in anywarp.torch.__all__ if name[0].isupper()])
def test_a_layer_takes_its_functions_options(name):
    kind = getattr(anywarp.torch, name)
    own = inspect.signature(kind).parameters
    layer = kind(*(1 for each in own.values() if each.default is each.empty))
    theirs = inspect.signature(layer._function).parameters
    options = [each for each in theirs if theirs[each].annotation not in ("Array", "Any")]
    assert sorted(layer._options) == sorted(options)
    assert [own[each] for each in options] == [theirs[each] for each in options]


@pytest.mark.parametrize(("ratio", "aligned"), [(-1, True), (2, False)])
def test_roi_align_is_torchvisions(ratio, aligned):
    boxes = [torch.tensor([[-3.0, 1.2, 15.3, 9.1]]), torch.tensor([[2.2, 2.1, 3.3, 30.7], [4.4, 1.3, 9.2, 8.1]])]
    ours, theirs = (kind((3, 2), 0.5, ratio, aligned) for kind in (anywarp.torch.RoIAlign, torchvision.ops.RoIAlign))
    agree(lambda x: ours(x, boxes), lambda x: theirs(x, boxes), [torch.randn(2, 5, 8, 7)])
    image = torch.randn(1, 2, 4, 4, requires_grad=True)
    ours(image, torch.zeros(0, 5)).sum().backward()
    assert not image.grad.any()


def test_flownet_layers_are_their_formulas():
    def correlate(a, b):
        padded = F.pad(b, [4] * 4)
        return torch.stack(
            [(a * padded[..., v : v + 6, u : u + 150]).mean(1) for v in range(0, 9, 2) for u in range(0, 9, 2)], 1
        )

    maps = [torch.randn(2, 70, 6, 150) for _ in range(2)]
    agree(anywarp.torch.Correlation(4, 1, 4, 1, 2), correlate, maps)
    agree(
        anywarp.torch.SpatialCorrelation(patch_size=5, dilation_patch=2),
        lambda *x: 70 * correlate(*x).unflatten(1, (5, 5)),
        maps,
    )
    agree(anywarp.torch.ChannelNorm(), lambda x: x.norm(dim=1, keepdim=True), maps[:1])

    def warp(image, flow):
        rest = torch.stack(torch.meshgrid(torch.arange(9.0), torch.arange(5.0), indexing="xy"), 2)
        return F.grid_sample(
            image, (rest + flow.permute(0, 2, 3, 1)) / torch.tensor([4, 2]) - 1, "bilinear", "border", True
        )

    agree(anywarp.torch.Resample2d(), warp, [torch.randn(2, 3, 5, 9), 2 * torch.randn(2, 2, 5, 9)])


def test_attention_is_its_formula():
    def attend(value, locations, weights):
        images = [
            level.permute(0, 2, 3, 1).reshape(6, 5, *size)
            for level, size in zip(value.split([12, 2], 1), [(3, 4), (2, 1)])
        ]
        grids, shares = ((each.transpose(1, 2).flatten(0, 1)).unbind(2) for each in (2 * locations - 1, weights))
        total = sum(
            (F.grid_sample(image, grid, align_corners=False) * share[:, None]).sum(3)
            for image, grid, share in zip(images, grids, shares)
        )
        return total.view(2, 15, 7).transpose(1, 2)

    inputs = [torch.randn(2, 14, 3, 5), torch.rand(2, 7, 3, 2, 4, 2), torch.rand(2, 7, 3, 2, 4)]
    agree(lambda value, *rest: anywarp.torch.DeformAttention()(value, [(3, 4), (2, 1)], *rest), attend, inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_types_and_strides_are_the_callers(dtype):
    image = torch.randn(2, 3, 4, 5).to(dtype, memory_format=torch.channels_last).requires_grad_()
    flow = torch.randn(1, 2, 4, 5, requires_grad=True)
    result = anywarp.resample2d(image, flow.expand(2, -1, -1, -1))
    result.sum().backward()
    assert (result.dtype, image.grad.dtype, flow.grad.dtype) == (dtype, dtype, torch.float32)
    want = anywarp.resample2d(
        image.detach().float().contiguous().numpy(), numpy.tile(flow.detach().numpy(), (2, 1, 1, 1))
    )
    tolerance = 1e-5 if dtype is torch.float64 else 0
    assert torch.allclose(result, torch.from_numpy(want).to(dtype), 0, tolerance)
    assert anywarp.channelnorm(torch.empty(2, 3, 4, 5, device="meta")).shape == (2, 1, 4, 5)


def test_a_tensor_on_another_device_is_staged_through_the_host():
    """The lazy device stands for CUDA and MPS: NumPy cannot see its memory either."""
    pytest.importorskip("torch._lazy.ts_backend").init()
    image = torch.randn(1, 3, 4, 5)
    result = anywarp.channelnorm(image.to("lazy"))
    assert result.device.type == "lazy" and torch.equal(result.cpu(), anywarp.channelnorm(image))


def test_captured_graphs_compute_and_have_gradients():
    layer, maps = anywarp.torch.Correlation(max_displacement=1), [torch.randn(1, 3, 4, 5) for _ in range(2)]
    examples = tuple(map(torch.zeros_like, maps))
    agree(torch.jit.trace(layer, examples), layer, maps)
    if torch.__version__ >= "2.4":
        agree(torch.export.export(layer, examples, strict=False).module(), layer, maps)
    if torch.__version__ >= "2.1":
        agree(torch.compile(layer, backend="aot_eager"), layer, maps)


@pytest.mark.skipif(torch.__version__ >= "2.8", reason="this torch can capture a module")
def test_accelerate_names_the_torch_that_it_needs():
    with pytest.raises(ImportError, match="torch 2.8"):
        anywarp.torch.accelerate(torch.nn.ReLU(), torch.ones(1))


def test_a_small_dcn_follows_torchvisions_loss_curve():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.predict = torch.nn.Conv2d(3, 8, 3, padding=1), torch.nn.Conv2d(8, 54, 3, padding=1)
            self.deform = torchvision.ops.DeformConv2d(8, 3, 3, padding=1)

        def forward(self, x):
            x = self.stem(x).tanh()
            offset, mask = self.predict(x).split([36, 18], 1)
            return self.deform(x, 4 * offset, mask.sigmoid())

    theirs, images = Net(), F.interpolate(torch.randn(4, 3, 5, 5), size=16, mode="bicubic")
    ours = copy.deepcopy(theirs)
    ours.deform = anywarp.torch.DeformConv2d(8, 3, 3, padding=1)
    ours.load_state_dict(theirs.state_dict())

    def losses(net):
        optimiser = torch.optim.SGD(net.parameters(), 0.05, 0.9)
        for _ in range(60):
            optimiser.zero_grad()
            loss = F.mse_loss(net(images), images.roll(2, 3))
            loss.backward()
            optimiser.step()
            yield loss.item()

    got, want = (numpy.array(list(losses(net))) for net in (ours, theirs))
    assert want[-1] < want[0] / 4 and abs(got / want - 1).max() < 0.01


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_data_loader_workers(python, frames, context):
    script = """
        import sys, torch, anywarp

        class Pairs(torch.utils.data.Dataset):
            def __init__(self):
                self.flow = anywarp.Flow()
            def __len__(self):
                return 3
            def __getitem__(self, _):
                return self.flow(*sys.argv[2:])

        if __name__ == "__main__":
            pairs = Pairs()
            want = torch.from_numpy(pairs[0])
            loader = torch.utils.data.DataLoader(pairs, num_workers=2, multiprocessing_context=sys.argv[1])
            print(sum((flow - want).abs().mean() < 0.01 for flow in loader).item())
    """
    assert python(script, after=[context, *frames]).stdout == "3\n"


def test_derivatives_that_we_lack_are_refused():
    x = torch.rand(1, 2, 3, 3, requires_grad=True)
    (slope,) = torch.autograd.grad(anywarp.channelnorm(x).sum() + x.square().sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        slope.sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        anywarp.channelnorm(torch.autograd.forward_ad.make_dual(x.detach(), x.detach()))
