"""The `torch.compile` backend behaves as eager mode does."""

import copy

import pytest

import anywarp

torch = pytest.importorskip("torch", "2.8")
usage = pytest.importorskip("anywarp.torch._compile.usage")
correlation, flownet2 = (pytest.importorskip(f"anywarp._dropin.{name}") for name in ("correlation", "flownet2"))
nn, F, close = torch.nn, torch.nn.functional, torch.testing.assert_close


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(model, backend, **more):
    return torch.compile(model, backend="anywarp", options={"backend": backend}, **more)


def network(*middle):
    first = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.LeakyReLU(0.1)]
    return nn.Sequential(*first, *middle, nn.Conv2d(8, 2, 3, stride=2))


def train(model, call, loss_of, steps=3):
    torch.manual_seed(1)
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.05), []
    for _ in range(steps):
        optimiser.zero_grad()
        losses.append(loss_of(call, torch.randn(2, 3, 8, 9)))
        losses[-1].backward()
        optimiser.step()
    return torch.stack(losses).detach(), model.state_dict()


def assert_trains_alike(model, backend, loss_of=lambda call, x: call(x).square().mean()):
    twin = copy.deepcopy(model)
    with usage.watched() as used:
        got = train(model, compiled(model, backend), loss_of)
    close(got, train(twin, twin, loss_of), rtol=1e-4, atol=1e-5)
    return used


def test_it_needs_no_import_and_no_options(python):
    python("""
        import torch
        layer, x = torch.nn.Conv2d(3, 4, 3), torch.randn(1, 3, 5, 5)
        torch.testing.assert_close(torch.compile(layer, backend="anywarp")(x), layer(x))
    """)


def test_training_with_dropout_follows_eager_mode_and_repeats(backend):
    model = network(nn.Dropout(0.3), nn.Dropout2d(0.2))
    twins = [copy.deepcopy(model) for _ in range(2)]
    assert assert_trains_alike(model, backend).pieces == 6
    close(*(train(each, compiled(each, backend), lambda call, x: call(x).sum()) for each in twins), rtol=0, atol=0)


class Sorting(nn.Module):
    def forward(self, x):
        return x.sort(1).values + torch.atan(x)


def test_what_is_lacking_stays_in_torch_and_is_explained(backend):
    model = network(Sorting())
    assert_trains_alike(model, backend)
    before = copy.deepcopy(model.state_dict())
    report = anywarp.torch.explain(model.eval(), torch.randn(1, 3, 32, 32), options={"backend": backend})
    assert {each.operation for each in report.left} == {"aten::sort", "aten::atan"}
    assert report.pieces == 2 and 0.9 < report.share < 1 and "aten::sort: anywarp does not have it" in str(report)
    assert anywarp.torch.explain(model.train(), torch.randn(2, 3, 32, 32), options={"backend": backend}).pieces == 3
    close(model.state_dict(), before, rtol=0, atol=0)


def test_explain_counts_what_the_compiler_did_not_capture():
    hidden = torch.compiler.disable(lambda x: x @ x)
    report = anywarp.torch.explain(lambda x: hidden(x @ x), torch.randn(50, 50))
    assert (
        report.share == 0.5 and report.left[0].operation == "aten::mm" and "no captured graph" in report.left[0].reason
    )


def test_only_inputs_outputs_changed_weights_and_gradients_cross(backend):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 2, 3))
    fast, x = compiled(model, backend), torch.randn(2, 3, 16, 16)
    weights, output = 4 * sum(each.numel() for each in model.parameters()), 4 * 2 * 2 * 10 * 10

    def step():
        with usage.watched() as used:
            fast(x).sum().backward()
        return used

    # The input goes up for each pass.
    first, second, always = step(), step(), 2 * x.nbytes + output
    model[2].weight.data.mul_(2)
    third, on_gpu = step(), backend != "cpu"
    expected = [always + weights, always, always + model[2].weight.nbytes]
    assert [each.uploaded for each in (first, second, third)] == [on_gpu * each for each in expected]
    assert second.downloaded == on_gpu * (output + weights)
    assert second.pieces == 2 and on_gpu <= second.dispatches <= 24
    close(fast(x), model(x))


def test_a_step_too_large_gives_its_sizes():
    model = nn.Sequential(nn.Conv2d(1, 1024, 1), *(nn.Conv2d(1024, 1024, 1, groups=1024) for _ in range(99)))
    with pytest.raises(MemoryError, match=r"(?s)5 MiB of weights and inputs, and 409600 MiB of results.*smaller batch"):
        compiled(model, "cpu")(torch.zeros(1, 1, 1024, 1024))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.calls = nn.Conv2d(3, 3, 3, padding=1), 0

    def forward(self, x, state):
        y = self.layer(x)
        state.mul_(0.5).add_(y.detach())
        return (y.exp() if y.mean() > 0 else self.layer(y)), y[y > 0.5].sum(), state[0]


def test_branches_hooks_and_writes(backend):
    model, seen = Stateful(), []
    model.layer.register_forward_hook(lambda _, __, output: seen.append(output))
    fast, states = compiled(model, backend), [torch.zeros(1, 3, 5, 5) for _ in range(2)]
    for x in (torch.randn(1, 3, 5, 5), torch.full((1, 3, 5, 5), 4.0), torch.full((1, 3, 5, 5), -4.0)):
        got, mine = fast(x, states[0]), seen.copy()
        seen.clear()
        close((got, mine), (model(x, states[1]), seen))
        seen.clear()
        assert got[2].data_ptr() == states[0].data_ptr()
    close(*states)


def test_sizes_change_without_compiling_again(backend):
    layer = nn.Conv2d(3, 2, 3, padding=1)

    def function(x):
        flow = F.interpolate(layer(F.avg_pool2d(x, 2)), x.shape[2:], mode="bilinear") * x.shape[3]
        return anywarp.correlation(anywarp.resample2d(x, flow), x, max_displacement=1).flatten(1)

    fast = compiled(function, backend, fullgraph=True)
    for at, shape in enumerate([(2, 3, 8, 10), (3, 3, 12, 6), (4, 3, 14, 18), (5, 3, 6, 16)]):
        x = torch.randn(shape, requires_grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if at > 1 else "default"), usage.watched() as used:
            got = fast(x)
            mine = torch.autograd.grad(got.square().sum(), x)
        close((got, mine), (function(x), torch.autograd.grad(function(x).square().sum(), x)), rtol=1e-3, atol=1e-3)
        assert used.pieces == 2 and used.share() > 0.99


def test_a_gradient_penalty(backend):
    def loss_of(call, x):
        score = call(x.requires_grad_())
        (slope,) = torch.autograd.grad(score.sum(), x, create_graph=True)
        return score.mean() + (slope.flatten(1).norm(dim=1) - 1).square().mean()

    assert_trains_alike(network(nn.Dropout(0.2), nn.Tanh()), backend, loss_of)


def test_two_passes_at_once_retained_graphs_and_checkpoints(backend):
    def loss_of(call, x):
        first, second = call(x), torch.utils.checkpoint.checkpoint(call, x.flip(3), use_reentrant=False)
        first.mul_(2).sum().backward(retain_graph=True)
        return (first * second).mean()

    assert_trains_alike(
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 1, 1), nn.Softplus()), backend, loss_of
    )


def test_other_types_and_layouts(backend):
    layer, x = nn.Conv2d(3, 4, 3), torch.randn(2, 3, 6, 6)
    for dtype, tolerance in [(torch.float64, 1e-12), (torch.float16, 3e-3), (torch.bfloat16, 2e-2)]:
        typed = copy.deepcopy(layer).to(dtype)
        close(compiled(typed, backend)(x.to(dtype)), typed(x.to(dtype)), rtol=0, atol=tolerance)
    x = x.contiguous(memory_format=torch.channels_last)
    close(compiled(layer, backend)(x), layer(x), check_stride=True)
    close(compiled(layer, backend)(x[:0]), layer(x[:0]))
    half = torch.compile(layer, backend="anywarp", options={"backend": backend, "precision": "f16"})
    close(half(x), layer(x), rtol=0, atol=5e-3)


def test_wrong_indices_and_large_integers_are_as_in_eager_mode(backend):
    def function(x, at):
        y = x @ x
        return y[at], y.long() * (1 << 20) * (1 << 20)

    fast, x = compiled(function, backend), torch.arange(16.0).view(4, 4)
    with pytest.raises(IndexError):
        fast(x, torch.tensor([4]))
    close(fast(x, torch.tensor([-1])), function(x, torch.tensor([-1])))


@pytest.mark.parametrize("options", [{"backend": "vulcan"}, {"precision": "f8"}, {"device": 0}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(Exception, match=r"vulcan|f8|'device'"):
        torch.compile(nn.Linear(2, 2), backend="anywarp", options=options)(torch.randn(2))


class Correlate(torch.autograd.Function):
    """As FlowNet2's wrappers call their extensions."""

    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        out = a.new()
        flownet2.Correlation.forward(a, b, a.new(), a.new(), out, 1, 1, 1, 1, 1, 1)
        return out

    @staticmethod
    def backward(ctx, given):
        a, b = ctx.saved_tensors
        of_a, of_b = a.new(), b.new()
        flownet2.Correlation.backward(a, b, a.new(), b.new(), given, of_a, of_b, 1, 1, 1, 1, 1, 1)
        return of_a, of_b


class WithDropIns(nn.Module):
    def __init__(self):
        super().__init__()
        self.deform = anywarp.torch.DeformConv2d(3, 3, 1)
        self.sampler = correlation.SpatialCorrelationSampler(1, 2, dilation_patch=2)

    def forward(self, x):
        y = self.deform(x, x[:, :2])
        return F.leaky_relu_(Correlate.apply(y, x), 0.1) * self.sampler(x, y).sum((1, 2))[:, None]


def test_drop_ins_compile_whole(backend):
    model = WithDropIns()
    twin, loss_of = copy.deepcopy(model), lambda call, x: call(x).square().mean()
    with usage.watched() as used:
        close(train(model, compiled(model, backend, fullgraph=True), loss_of), train(twin, twin, loss_of))
    assert used.pieces == 6


def test_a_drop_in_resizes_a_tensor_from_outside_the_graph():
    def correlate(a, out):
        flownet2.Correlation.forward(a, a, a.new(), a.new(), out, 1, 1, 1, 1, 1, 1)
        return out

    a = torch.randn(2, 3, 4, 5)
    close(compiled(correlate, "cpu", dynamic=True)(a, a.new()), correlate(a, a.new()))


def test_a_backward_pass_inside_compiled_code_is_not_compiled_itself():
    layer, x = nn.Linear(2, 2), torch.ones(2, requires_grad=True)

    def slope(x):
        return torch.autograd.grad(layer(x).tanh().sum(), x, create_graph=True)[0]

    torch._dynamo.utils.clear_compilation_metrics()
    close(compiled(slope, "cpu")(x), slope(x))
    files = {each.co_filename for each in torch._dynamo.utils.get_compilation_metrics()}
    assert __file__ in files and not any(each.startswith(anywarp.__path__[0]) for each in files)


def test_a_second_start_does_not_trace_the_passes_again(python, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYWARP_CACHE_DIR", str(tmp_path / "cache"))
    script = """
        import sys, torch, anywarp
        torch.manual_seed(0)
        layers = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 3, padding=1), torch.nn.BatchNorm2d(2), torch.nn.Dropout())

        def function(x):
            return layers(x) * torch.tensor([1.0, 2, 3, 4]), anywarp.resample2d(x, layers(x) * float(sys.argv[1]))

        x = torch.randn(2, 2, 4, 4, requires_grad=True)
        first, second = torch.compile(function, backend="anywarp")(x)
        (slope,) = torch.autograd.grad(first.square().sum(), x, create_graph=True)
        (slope.square().sum() + second.sum()).backward()
        print(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"], x.grad.tolist())
    """
    first, second, other = (python(script, after=[factor]).stdout.split(" ", 1) for factor in (2, 2, 3))
    assert [first[0], second[0], other[0]] == ["0", str(int(torch.__version__ >= "2.10")), "0"]
    assert first[1] == second[1] != other[1]
