"""Whole modules in the engine."""

import pickle

import pytest

import anywarp

torch = pytest.importorskip("torch", "2.8")
torchvision = pytest.importorskip("torchvision")
onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxscript")
correlation, flownet2, raft = (
    pytest.importorskip(f"anywarp._dropin.{name}") for name in ("correlation", "flownet2", "raft")
)
nn = torch.nn


class Correlate(torch.autograd.Function):
    @staticmethod
    def forward(_, a, b):
        out = a.new()
        flownet2.Correlation.forward(a, b, a.new(), a.new(), out, 1, 1, 1, 1, 1, 1)
        return out


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Dropout(), nn.LeakyReLU(0.1))
        self.predict = nn.Conv2d(9, 18, 1)
        self.ours, self.theirs = (
            anywarp.torch.DeformConv2d(4, 4, 3, padding=1, groups=2, bias=False),
            torchvision.ops.DeformConv2d(4, 4, 3, padding=1),
        )

    def forward(self, first, second, rois):
        a, b = self.stem(first), self.stem(second)
        volume = Correlate.apply(a, b)
        offset = self.predict(volume)
        x = self.theirs(self.ours(anywarp.resample2d(a, offset[:, :2]), offset, volume), offset)
        grid = offset[:, :2].permute(0, 2, 3, 1)
        places = offset[:, :4].reshape(1, -1, 2, 1, 1, 2).sigmoid()
        return x, {
            "norm": anywarp.channelnorm(anywarp.grid_sample(x, grid)),
            "boxes": [anywarp.roi_align(x, rois, 2, mode=mode) for mode in ("avg", "max")],
            "spatial": anywarp.spatial_correlation(a, b, patch_size=(1, 3)),
            "lookup": raft.AlternateCorrelation.forward(
                a.permute(0, 2, 3, 1), b.permute(0, 2, 3, 1), 3 * grid[:, None], 1
            ),
            "attended": anywarp.ms_deform_attn(
                x.flatten(2).mT.unflatten(2, (2, 2)), [x.shape[2:]], places, places[..., 0]
            ),
            "best": x.flatten().argmax(),
        }


def inputs(width):
    return torch.randn(1, 3, 6, width), torch.randn(1, 3, 6, width), torch.tensor([[0, 0.3, 1.2, 5.1, 4.4]])


def test_a_module_runs_in_the_engine_at_any_size(backend):
    torch.manual_seed(0)
    module, (first, _, rois) = Everything(), inputs(8)
    fast = anywarp.torch.accelerate(module, (first, first, rois), backend=backend)
    assert module.stem.training
    for given in [inputs(8), inputs(11)][: 2 if backend == "cpu" else 1]:
        torch.testing.assert_close(fast(*given), module.eval()(*given), rtol=1e-4, atol=1e-5)


def test_export_writes_the_graph_with_the_arguments_names(tmp_path):
    module, given = Everything().eval(), inputs(8)
    anywarp.torch.export(module, inputs(8), tmp_path / "model.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    onnx.checker.check_model(tmp_path / "model.onnx")
    got = anywarp.Model(tmp_path / "model.onnx").run(dict(zip(["first", "second", "rois"], given)))
    torch.testing.assert_close(torch.from_numpy(got["output"]), module(*given)[0], rtol=1e-4, atol=1e-5)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x: x * x.numpy().sum(), NotImplementedError, "cannot capture"),
        (lambda x: x * (2 if torch.compiler.is_compiling() else 3), RuntimeError, "second input"),
    ],
)
def test_it_says_what_stopped_it(function, kind, words):
    with pytest.raises(kind, match=words):
        anywarp.torch.accelerate(Calling(function), torch.randn(3, 3))


@pytest.mark.parametrize("function", [lambda x: x.topk(2).values, torch.linalg.eigvalsh, lambda x: x[x > 0]])
def test_what_the_compiler_lacks_stays_in_torch(function):
    module, x = nn.Sequential(nn.Linear(3, 3), Calling(function)), torch.randn(3, 3)
    with pytest.importorskip("anywarp.torch._compile.usage").watched() as used:
        outer = nn.Sequential(anywarp.torch.accelerate(module, torch.randn(3, 3)))
        torch.testing.assert_close(outer(x), module(x))
    assert used.pieces == 2


def test_what_anywarp_lacks_cannot_be_exported(tmp_path):
    with pytest.raises(NotImplementedError, match="eig"):
        anywarp.torch.export(Calling(torch.linalg.eigvalsh), torch.randn(3, 3), tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("function", [lambda x: x.topk(2).values, lambda x: x[x > 0]])
def test_a_choice_by_the_data_is_exported(function, tmp_path):
    anywarp.torch.export(Calling(function), torch.randn(3, 3), tmp_path / "model.onnx")
    model = anywarp.Model(tmp_path / "model.onnx")
    for x in [torch.randn(3, 3), torch.rand(3, 3), -torch.rand(3, 3)]:
        assert model.run({"x": x.numpy()})["output"].tolist() == function(x).tolist()


def test_a_branch_on_the_data_is_checked_in_every_run():
    module = Calling(lambda x: x.exp() if x.mean() > 5 else x * x)
    fast = anywarp.torch.accelerate(module, torch.zeros(4))
    for x in [torch.rand(4), 6 + torch.rand(4), torch.rand(4)]:
        torch.testing.assert_close(fast(x), module(x))


def test_any_step_can_follow_a_result_with_five_axes_or_one_of_a_drop_in():
    def steps(x):
        cost = anywarp.spatial_correlation(x, x.flip(3), patch_size=3)
        even = correlation.spatial_correlation_sample(x, x.flip(2), patch_size=(2, 4), dilation_patch=(3, 2))
        volume, six = Correlate.apply(x, x.flip(1)), cost[:, None] * cost[:, :, None]
        return [
            *(
                nn.functional.leaky_relu(cost),
                cost / 4,
                cost.softmax(2),
                cost.amax((1, 2)),
                cost.permute(0, 3, 4, 1, 2),
            ),
            *(
                torch.cat([cost, cost], 4),
                cost[:, 1:, :, ::2],
                torch.where(cost > 0, cost, x[:, :1, None]),
                even.relu(),
            ),
            *(six.tanh().mean(3), nn.functional.pad(cost, (1, 2)), cost @ cost.mT, cost.cumsum(1)),
            *(volume.view(2, 3, 3, 4, 5).sum(1), volume[:, 2:5], volume.flatten(2).mT, volume[1, :, 2].add_(1), volume),
        ]

    x = torch.randn(2, 3, 4, 5)
    fast = anywarp.torch.accelerate(Calling(steps), torch.randn_like(x), backend="cpu")
    torch.testing.assert_close(fast(x), steps(x), rtol=1e-4, atol=1e-4)


def test_no_points_and_no_boxes():
    def sample(x):
        grid = x[:, :2, :, :0].permute(0, 2, 3, 1)
        return anywarp.grid_sample(x, grid), anywarp.roi_align(x, x.new_zeros(0, 5), 2), anywarp.channelnorm(x[:0])

    x = torch.randn(1, 3, 4, 5)
    torch.testing.assert_close(anywarp.torch.accelerate(Calling(sample), x, backend="cpu")(x), sample(x))


class Quirky(nn.Linear):
    def forward(self, x):
        return x.data @ self.weight.type_as(x) + x, x


def test_the_habits_of_old_code_and_a_pickle():
    module, x = Quirky(3, 3), torch.randn(2, 3)
    fast = anywarp.torch.accelerate(module, torch.randn(2, 3))
    for each in (fast, pickle.loads(pickle.dumps(fast))):
        torch.testing.assert_close(each(x), module(x))
    with pytest.raises(TypeError, match="ndarray"):
        fast(x.numpy())


def test_state_is_refused_and_left_as_it_was():
    module = Calling(None)
    module.register_buffer("total", torch.zeros(3))
    module.function = lambda x: module.total.add_(x)
    with pytest.raises(NotImplementedError, match="keeps state"):
        anywarp.torch.accelerate(module, torch.ones(3))
    assert not module.total.any()
