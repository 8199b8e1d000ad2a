"""What a module does besides giving a result is done by `accelerate` too, or refused."""

import collections
import functools
import itertools
import logging
import random
import types

import numpy
import pytest

import anywarp

torch = pytest.importorskip("torch", "2.8")
pytest.importorskip("onnxscript")
nn = torch.nn

CALLS, LAST, GRIDS = 0, None, {}


class Calling(nn.Module):
    """`function` gets the module too."""

    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))

    def forward(self, *arguments, **keywords):
        return self.function(self, *arguments, **keywords)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def accelerate(module, *example):
    return anywarp.torch.accelerate(module, example, backend="cpu")


def same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


def writes(_, frame, state, more):
    state.mul_(0.5).add_(frame)
    more["view"][1:, ::2].sub_(state[1:, :2])
    more["list"][0].data += 1
    torch.add(frame, state, out=more["list"][1])
    more["double"][0] = frame[0]
    return state * 2, state, more["view"][:, 1], frame.T


def test_writes_into_arguments_are_kept_and_results_share_their_memory():
    def arguments():
        torch.manual_seed(1)
        frame, state, view, *others = torch.randn(5, 3, 4)
        return frame, state, {"view": view, "list": others, "double": torch.randn(3, 4, dtype=torch.float64)}

    module, example, ours, theirs = Calling(writes), arguments(), arguments(), arguments()
    fast = accelerate(module, *example)
    torch.testing.assert_close(example, theirs, rtol=0, atol=0)
    for _ in range(3):
        got = fast(*ours)
        same([got, ours], [module(*theirs), theirs])
    assert torch.equal(ours[2]["double"][1:], theirs[2]["double"][1:])
    assert got[1] is ours[1] and got[3].data_ptr() == ours[0].data_ptr()
    assert got[2].zero_() is not None and not ours[2]["view"][:, 1].any()
    with pytest.raises(NotImplementedError, match="shares memory"):
        fast(ours[0], ours[0], ours[2])


def test_a_write_that_depends_on_strides_or_on_a_branch():
    module = Calling(lambda _, x: x.contiguous().add_(1) * 2 if x.sum() > 0 else -x)
    fast = accelerate(module, torch.ones(2, 2).T)
    for make in (lambda: torch.ones(2, 2), lambda: torch.ones(2, 2).T, lambda: -torch.ones(2, 2)):
        ours, theirs = make(), make()
        same([fast(ours), ours], [module(theirs), theirs])


def test_an_exported_file_gives_what_was_written_and_stored(tmp_path):
    class Recurrent(nn.Module):
        def forward(self, frame, state):
            self.difference = frame - state
            return state.mul_(0.5).add_(frame) * 2, frame

    module, frame, state = Recurrent(), torch.randn(4), torch.randn(4)
    anywarp.torch.export(module, (frame, state), tmp_path / "model.onnx")
    assert not hasattr(module, "difference")
    got = anywarp.Model(tmp_path / "model.onnx", "cpu").run({"frame": frame, "state": state})
    want = dict(zip(["output", "output1"], module(frame, state)), state_after=state, stored=module.difference)
    same({name: torch.from_numpy(each) for name, each in got.items()}, want)


class Pyramid:
    def __init__(self, x):
        self.levels = [x * 2, x[:, :2] + 1]


def stores(self, x):
    global LAST
    y = self.layer(x)
    self.pyramid, self.rows, self.input, LAST = Pyramid(y), len(x), x, y.argmax()
    if len(x) not in GRIDS:
        GRIDS[len(x)] = torch.from_numpy(numpy.arange(len(x), dtype="f4"))[:, None]
    return self.pyramid.levels[0] + GRIDS[len(x)]


def test_what_forward_and_hooks_store_is_stored():
    module, seen, given = Calling(stores), types.SimpleNamespace(features={}), [None]
    module.layer[0].register_forward_hook(lambda _, __, out: seen.features.update(linear=out))
    module.layer[0].register_forward_hook(lambda _, __, out: out + 1)
    module.layer[1].register_forward_pre_hook(lambda _, inputs: given.__setitem__(0, inputs))
    GRIDS.clear()
    fast = accelerate(module, torch.randn(3, 4))
    assert not (seen.features or given[0] or GRIDS or hasattr(module, "rows")) and module.training

    def everything(function, x):
        seen.features = {}
        return function(x), seen.features, given[0], module.pyramid.levels, module.rows, module.input, LAST

    for x in [torch.randn(3, 4), torch.randn(5, 4), torch.randn(3, 4)]:
        got = everything(fast, x)
        assert module.input is x
        same(got, everything(module.eval(), x))


def test_a_cache_and_its_key_stay_in_step():
    def cached(self, x):
        if self.rows != len(x):
            self.rows, self.table = len(x), self.layer[0].bias.expand(len(x), 4) * 2
        self.shape = len(x)
        return x + self.table

    module, x = Calling(cached), torch.randn(3, 4)
    module.rows = module.table = None
    same(accelerate(module, x)(x), x + 2 * module.layer[0].bias)
    assert module.shape == 3
    nn.init.ones_(module.layer[0].bias)
    same(module(x), x + 2)


def test_hooks_that_come_and_go_after_the_capture():
    module, x, seen = nn.Sequential(nn.Linear(4, 2), nn.ReLU()), torch.randn(3, 4), {}
    fast = accelerate(module, x)
    with nn.modules.module.register_module_forward_hook(lambda layer, _, out: seen.update({type(layer): out})):
        assert fast(x) is seen[nn.Sequential] is seen[nn.ReLU]
    same(seen.pop(nn.Linear), module[0](x))
    same(fast(x), module(x))
    assert nn.Linear not in seen


class Masked(nn.Linear):
    def forward(self, x):
        self.weight.data *= torch.ones(4, 4).tril()
        return super().forward(x)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_layers_that_compute_their_weights_are_pure(tmp_path):
    layers = [nn.utils.weight_norm(nn.Linear(4, 4)), nn.utils.spectral_norm(nn.Linear(4, 4))]
    # Earlier exporters refuse any write into a weight.
    layers += [Masked(4, 4)] if torch.__version__ >= "2.10" else []
    module, x = nn.Sequential(*layers, nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))), torch.randn(3, 4)
    before = {name: each.clone() for name, each in module.state_dict().items()}
    with torch.inference_mode():
        got = accelerate(module, x.clone())(x.clone())
    anywarp.torch.export(module, x, tmp_path / "model.onnx")
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    same(got, module.eval()(x))
    assert anywarp.Model(tmp_path / "model.onnx", "cpu").outputs == ["output"]


def count_globally(_, x):
    global CALLS
    CALLS += 1
    return x


def count_in_a_closure():
    calls = 0

    def count(_, x):
        nonlocal calls
        calls += 1
        return x

    return count


def assign(name, function):
    return lambda self, x: setattr(self, name, function(self, x)) or x


def hooked(hook):
    return lambda self, x: (self.layer._forward_hooks or self.layer.register_forward_hook(hook)) and self.layer(x)


REFUSED = {
    "a counter": (assign("count", lambda self, _: self.count + 1), "self.count"),
    "a toggle": (assign("count", lambda self, _: 1 - self.count), "self.count"),
    "a global counter": (count_globally, "CALLS"),
    "a closure's counter": (count_in_a_closure(), "calls"),
    "a class's counter": (lambda self, x: setattr(Calling, "count", getattr(Calling, "count", 0) + 1) or x, "count"),
    "a list": (lambda self, x: self.log.append(x) or x, "self.log"),
    "a queue": (lambda self, x: self.recent.append(x) or x, "self.recent"),
    "a hook's list": (hooked(functools.partial(lambda log, *_: log.append(1), [])), "depends on earlier calls"),
    "the first frame": (assign("first", lambda self, x: getattr(self, "first", x)), "self.first"),
    "a peak that the example is below": (assign("peak", lambda self, x: self.peak.maximum(x.max())), "self.peak"),
    "a buffer": (lambda self, x: self.layer[1].num_batches_tracked.add_(1) * 0 + x, "num_batches_tracked"),
    "a copy into an attribute": (lambda self, x: self.peak.copy_(x.sum()), "self.peak"),
    "a weight's data": (lambda self, x: self.layer[0].weight.data.mul_(0.5).sum() + x, "weight"),
    "a weight's memory": (lambda self, x: setattr(self.layer[0].bias, "data", x[0]) or x, "bias"),
    "an array": (lambda self, x: self.array.__iadd__(1).any() and x, "self.array"),
    "an iterator": (lambda self, x: (next(self.numbers), x)[1], "self.numbers"),
    "a number from the data": (assign("mean", lambda _, x: x.mean().item()), "mean"),
    "an array from the data": (assign("copy", lambda _, x: x.numpy().copy()), "cannot capture"),
    "a closure over the data": (assign("later", lambda _, x: lambda: x), "self.later"),
    "a result's number": (lambda _, x: (x, x.argmax().item()), "depends on the data"),
    "a result's object": (lambda _, x: (x, Pyramid(x)), "inside an object"),
    "torch's random numbers": (lambda _, x: x + 1e-9 * torch.rand(4), "random"),
    "Python's": (lambda _, x: x if random.random() < 2 else -x, "random"),
    "NumPy's": (lambda _, x: x + 0 * numpy.random.rand(), "random"),
    "a generator's": (lambda self, x: x + 0 * torch.rand(4, generator=self.generator), "self.generator"),
    "printing": (lambda _, x: print(x.shape) or x, "print"),
    "logging": (lambda _, x: logging.getLogger("effects").info("called") or x, "logs"),
    "an argument's shape": (lambda _, x: x.unsqueeze_(0), "shape"),
    "an argument's memory": (lambda _, x: setattr(x, "data", x + 1) or x, "memory"),
}


@pytest.mark.parametrize("why", REFUSED)
def test_the_rest_is_refused_and_leaves_everything_as_it_was(why, caplog):
    function, words = REFUSED[why]
    module, x = Calling(function), torch.randn(3, 4)
    module.count, module.log, module.recent, module.peak = 0, [], collections.deque(maxlen=4), torch.tensor(99.0)
    module.array, module.numbers, module.generator = numpy.zeros(2), itertools.count(), torch.Generator()
    module.layer[0].eval()
    caplog.set_level(logging.INFO, "effects")

    def everything():
        members = [[(name, id(each)) for name, each in vars(layer).items()] for layer in module.modules()]
        tensors = [x, module.peak, *module.state_dict().values(), torch.get_rng_state(), module.generator.get_state()]
        chance = random.getstate(), numpy.random.get_state()[2]
        others = CALLS, len(module.log), len(module.recent), len(module.layer._forward_hooks), dir(Calling)
        return members, [each.tolist() for each in [*tensors, module.array]], chance, others

    before = everything()
    with pytest.raises(NotImplementedError, match=words):
        accelerate(module, x)
    assert everything() == before


@pytest.mark.parametrize("change", [list.pop, lambda state: state.__setitem__(0, state[0] + 1), list.reverse])
def test_a_change_to_a_list_argument_is_refused(change):
    state = [torch.ones(2), torch.zeros(2)]
    with pytest.raises(NotImplementedError, match="changes a list"):
        accelerate(Calling(lambda _, x, state: (change(state), x)[1]), torch.ones(2), state)
    same(state, [torch.ones(2), torch.zeros(2)])


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_what_eval_and_a_failed_call_did_is_undone(error):
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.weight.data += -1 if mode else 1
            return super().train(mode)

        def forward(self, x):
            self.forward, self.extra = None, nn.ReLU()
            del self.bias
            x.zero_()
            raise error

    module, x = Merging(2, 2), torch.ones(2)
    before = {name: each.clone() for name, each in module.state_dict().items()}
    with pytest.raises(error):
        accelerate(module, x)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training and module.forward and not list(module.children()) and x.all()
