"""The launcher compiles the modules that a script moves to CUDA."""

import pytest

pytest.importorskip("torch", "2.8")
pytest.importorskip("torchvision")

# It calls its extension as FlowNet2 does, through `.data`, and asks for CUDA inside `forward`.
TRAINING = """
    import copy, pickle, torch, resample2d_cuda
    from torch import nn
    from torch.autograd import Variable

    class Warp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, image, flow):
            assert image.is_cuda
            ctx.save_for_backward(image, flow)
            with torch.cuda.device_of(image):
                out = image.new(*image.shape).zero_()
                resample2d_cuda.forward(image, flow, out, 1, True)
            return out

        @staticmethod
        def backward(ctx, given):
            image, flow = ctx.saved_tensors
            of_image, of_flow = Variable(image.new(image.size()).zero_()), Variable(flow.new(flow.size()).zero_())
            resample2d_cuda.backward(image, flow, given.data, of_image.data, of_flow.data, 1, True)
            return of_image, of_flow

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 2, 1))

        def forward(self, x):
            assert torch.cuda.is_available() and torch.cuda.FloatTensor(x.size()).shape == x.shape
            shift = x.data.cuda(x.get_device()).mean() + self.layers[0].bias.data.cuda().mean()
            return Warp.apply(x, self.layers(x) + shift + torch.ones(1, device="cuda") * torch.tensor(0.3).cuda())

    torch.manual_seed(0)
    net, place = Net(), torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    before = type(net), list(vars(net)), list(net.state_dict())
    model, optimiser = nn.DataParallel(net).to(place), torch.optim.SGD(net.parameters(), 0.1)
    for step in range(4):
        x = torch.randn(2, 3, 8, 8).cuda()
        loss = (model(x) - x).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        print(loss.item())
    assert before == (type(net), list(vars(net)), list(net.state_dict()))
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        torch.testing.assert_close(twin(x), net(x))
    assert [net(x).is_cuda, net(x).cpu().is_cuda] == [True, False]
"""


def launch(*options):
    return ["-m", "anywarp.launch", *options]


def losses(done):
    return [float(line) for line in done.stdout.split()]


def test_an_unedited_script_trains_in_the_engine(python, backend, monkeypatch):
    monkeypatch.setenv("ANYWARP_BACKEND", backend)
    plain = python(TRAINING, before=launch(*["--accelerate", "never"] * (backend != "cpu")))
    fast = python(TRAINING, before=launch(*["--accelerate=always"] * (backend == "cpu")))
    assert losses(fast) == pytest.approx(losses(plain), rel=1e-4) and len(plain.stderr.splitlines()) == 1
    _, progress, summary = fast.stderr.splitlines()
    assert "compiling Net" in progress and "(0.0%) to PyTorch" in summary and f"({backend})" in summary


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("torch.__version__ = '2.1.0'", "needs torch 2.8"),
        ("import anywarp.torch._compile.backend as b; b.compile_graph = None", "compiling failed"),
    ],
)
def test_a_failure_is_told_once(python, damage, words):
    script = f"""
        import torch
        {damage}
        for side in (2, 3):
            layer, x = torch.nn.Linear(side, side).cuda(), torch.ones(side)
            assert torch.equal(layer(x), layer.forward(x))
    """
    done = python(script, before=launch("--accelerate", "always"))
    assert done.stderr.count(words) == 1 and "Traceback" not in done.stderr


def test_a_wrong_mode_is_misuse(python):
    assert "auto, always or never" in python("", before=launch("--accelerate", "yes"), status=2).stderr
    assert "no option '--fast'" in python("", before=launch("--fast"), status=2).stderr


def test_torchvisions_deformable_convolution_is_ours(python):
    script = """
        import torch, torchvision
        layer, x, offset = torchvision.ops.DeformConv2d(2, 3, 1), torch.randn(1, 2, 4, 4), torch.randn(1, 2, 4, 4)
        ours = layer(x, offset)
        assert "Recorded" in ours.grad_fn.name()
        if hasattr(torch.jit, "script"):
            torch.testing.assert_close(ours, torch.jit.script(layer)(x, offset))
        doubles = layer.double()(x.double(), offset.double())
        assert "Recorded" not in doubles.grad_fn.name()
    """
    python(script, before=launch())


def test_code_that_the_compiler_gives_up_on_is_right_and_its_layers_are_compiled(python):
    script = """
        import torch

        class Net(torch.nn.Sequential):
            def forward(self, x):
                for layer in self:
                    torch._dynamo.graph_break()
                    x = layer(x.contiguous().view(x.size()[:1] + (-1,)).abs().neg())
                return x

        net, x = Net(torch.nn.Linear(500, 500), torch.nn.Linear(500, 500)), torch.randn(1000, 500)
        expected = net(x)
        torch.testing.assert_close(net.cuda()(x), expected)

        import correlation_cuda

        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(ctx, given):
                return given * (Square.apply(ctx.saved_tensors[0] + 1) - ctx.saved_tensors[0] ** 2 - 1)

        class Twice(torch.nn.Linear):
            def forward(self, x):
                return Square.apply(x + 1)

        x = torch.tensor(3.0, requires_grad=True)
        (slope,) = torch.autograd.grad(Twice(1, 1).cuda()(x), x, create_graph=True)
        assert (slope, *torch.autograd.grad(slope, x)) == (8, 2)
    """
    assert "1 GFLOP ran in anywarp" in python(script, before=launch("--accelerate", "always")).stderr
