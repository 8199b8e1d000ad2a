"""Autograd around a compiled graph is as in eager mode. Each habit runs directly and through the launcher."""

import pytest

pytest.importorskip("torch", "2.8")

SCRIPT = """
    import copy, sys, weakref, numpy, torch
    from torch import nn
    from torch.autograd import grad

    def penalty(net, x):
        (slope,) = grad(net(x.requires_grad_()).square().sum(), x, create_graph=True)
        slope.square().sum().backward()

    def late_hook(net, x):
        net(x)
        net.a.register_forward_hook(lambda _, __, output: 2 * output)
        net(x).sum().backward()

    def second_only(net, x):
        net(x)[1].sum().backward()

    def one_at_a_time(net, x):
        for each in net(x):
            each.sum().backward()

    def watch_the_first(net, x):
        (feature, last), seen = net(x), []
        feature.register_hook(lambda given: seen.append(given) or 2 * given)
        feature.retain_grad()
        (feature.sum() + last.square().sum()).backward()
        return seen, feature.grad

    def by_features(net, x):
        *features, last = net(x.requires_grad_())
        return grad(sum(each.sum() for each in features) + last.square().sum(), [*features, x, net.a.weight])

    def twice_by_a_feature(net, x):
        feature, last = net(x)
        (slope,) = grad(last.square().sum(), feature, create_graph=True)
        found = grad(slope.square().sum(), feature, retain_graph=True)
        (slope.square().sum() + last.sum()).backward()
        return found

    def skipping(self, x):
        first = self.a(x)
        first.tanh_()
        second = self.b(first)
        return first, second, first * second.sin()

    def after_a_write(self, x):
        y = self.a(x)
        torch._dynamo.graph_break()
        return y.tanh_(), self.b(y)

    def as_a_gan(net, x):
        fooling, judging = net(x.requires_grad_().exp())
        fooling.sum().backward()
        judging.sum().backward()
        return x.grad

    def watch_its_node(net, x):
        (feature, last), seen = net(x), []
        feature.grad_fn.register_prehook(seen.append)
        (feature.sum() + last.sum()).backward()
        return seen

    def later_buffer(net, x):
        y = net(x.requires_grad_())
        net.shift.add_(1)
        grad(y.square().sum(), x, create_graph=True)[0].square().sum().backward()

    def write_through_a_view(net, x):
        first, second = net(x.requires_grad_())
        first.mul_(3)
        grad(second.square().sum(), x, create_graph=True)[0].square().sum().backward()

    def after_a_break(self, x):
        y = self.a(x)
        torch._dynamo.graph_break()
        return self.b(y.tanh_()) * y

    def grad_cam(net, x):
        kept = []
        net.a.register_forward_hook(lambda _, __, output: kept.append(output))
        return grad(net(x).square().sum(), kept)

    def both_losses(self, x):
        fake = self.a(x).tanh()
        return self.b(fake).sin(), self.b(fake.detach()).cos() + self.b(x)

    def step_between(net, x):
        fooling, judging = net(x.requires_grad_())
        fooling.sum().backward()
        torch.optim.SGD(net.a.parameters(), 1).step()
        judging.sum().backward()

    def freeze_before_a_penalty(net, x):
        y = net(x.requires_grad_())
        net.a.requires_grad_(False)
        grad(y.square().sum(), x, create_graph=True)[0].square().sum().backward()

    def masked(self, x):
        self.a.weight.data.mul_(torch.ones(4, 4).tril())
        with torch.no_grad():
            self.b.weight.clamp_(-0.2, 0.2)
        return plain(self, x)

    def rebinding(self, x):
        self.shift.data = self.shift.data * 2
        return self.a(x) * self.shift

    def into_an_alias(net, x):
        net(x[:2].clone().requires_grad_() * 1, x[1:].clone().requires_grad_() * 1)
        whole = x.requires_grad_() * 1
        return net(whole[:2], whole[1:])

    def watch_an_unused_one(net, x):
        first, last = net(x)
        first.register_hook(lambda given: 1 / 0)
        last.sum().backward()

    def refusals(net, x):
        def is_refused(result):
            try:
                result.sum().backward()
            except RuntimeError:
                return True
            return False

        feature, last = net(x)
        found = [is_refused(each) for each in (last, last, feature)]
        feature, last = net(x)
        net.b.weight.detach().mul_(2)
        return found, is_refused(last), is_refused(feature)

    def frees_its_input(net, x):
        large = x.repeat(400, 1)
        memory, loss = weakref.ref(large.untyped_storage()), net(large)[1].sum()
        loss.backward()
        del large
        return memory() is None

    class Swish(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x.sigmoid()

        @staticmethod
        def backward(ctx, given):
            (x,) = ctx.saved_tensors
            return given * x.sigmoid() * (1 + x * (1 - x.sigmoid()))

    def tangent(net, x):
        forward = torch.autograd.forward_ad
        with forward.dual_level():
            return forward.unpack_dual(net(forward.make_dual(x, x.cos()))).tangent

    plain = lambda self, x: self.b(self.a(x).tanh())
    HABITS = {
        "a late hook": (plain, late_hook),
        "an unused output": (lambda self, x: (self.b((h := self.a(x)) * 1e3).exp(), h.sin()), second_only),
        "separate backward passes": (lambda self, x: (self.a(x), self.b(x)), one_at_a_time),
        "hooks on a feature": (lambda self, x: (h := self.a(x), self.b(h)), watch_the_first),
        "a detached argument": (lambda self, x: (self.a(x), self.b(x.detach())), as_a_gan),
        "a detached feature": (lambda self, x: (h := self.a(x), self.b(h.detach())), as_a_gan),
        "a step between two losses": (both_losses, step_between),
        "a frozen weight": (plain, freeze_before_a_penalty),
        "writes into weights": (masked, penalty),
        "new memory for a buffer": (rebinding, lambda net, x: (net(x), net(x))),
        "arguments that come to overlap": (lambda self, x, y: self.a(x.mul_(2)) + y, into_an_alias),
        "a mask": (lambda self, x: (m := self.a(h := self.b(x)).sin(), self.a(h) * (m > 0)), watch_an_unused_one),
        "a rounded branch": (lambda self, x: (self.b(x), self.a(x).round() + self.b(x)), second_only),
        "freed and modified tensors": (lambda self, x: (h := self.a(x), self.b(h)), refusals),
        "memory with a feature": (lambda self, x: (h := self.a(x), self.b(h)), frees_its_input),
        "memory with an unused output": (lambda self, x: (self.a(x), self.b(x)), frees_its_input),
        "a view of a view": (lambda self, x: (v := self.a(x)[1:], w := v[1:], self.b(w) + v[0]), by_features),
        "a hook on a node": (lambda self, x: (h := self.a(x), self.b(h)), watch_its_node),
        "a skip": (skipping, by_features),
        "a feature's view": (lambda self, x: ((h := self.a(x)), (v := h[1:]), self.b(v) + h[0]), by_features),
        "a written feature": (after_a_write, by_features),
        "twice by a feature": (lambda self, x: (h := self.a(x), self.b(h).sin()), twice_by_a_feature),
        "a buffer that changes": (lambda self, x: (self.a(x) + self.shift).sin(), later_buffer),
        "a view of a result": (lambda self, x: ((h := self.a(x).exp() + 1)[1:], h), write_through_a_view),
        "two views": (lambda self, x: ((h := self.a(x).exp() + 1)[1:], h.T), write_through_a_view),
        "a write into an argument": (after_a_break, penalty),
        "a batch of gradients": (plain, lambda net, x: torch.autograd.functional.jacobian(net, x, vectorize=True)),
        "forward mode": (plain, tangent),
        "a transposed dropout": (lambda self, x: nn.functional.dropout(self.a(x).T), lambda net, x: net(x)),
        "NumPy's chance": (lambda self, x: self.a(x) * numpy.random.rand(), lambda net, x: net(x)),
    }
    SWISH = lambda self, x: self.b(Swish.apply(self.a(x))), penalty
    is_launched = "anywarp._launcher" in sys.modules
    if is_launched:
        HABITS |= {"a Function": SWISH, "Grad-CAM": (plain, grad_cam)}

    def outcome(forward, use, compiles):
        torch.manual_seed(0)
        numpy.random.seed(0)
        net = type("Net", (nn.Module,), {"forward": forward})()
        net.a, net.b, net.shift = nn.Linear(4, 4), nn.Linear(4, 4), nn.Buffer(torch.ones(4))
        call = net if not compiles else net.cuda() if is_launched else torch.compile(net, backend="anywarp")
        return use(call, torch.randn(3, 4)), [each.grad for each in net.parameters()]

    for name, habit in HABITS.items():
        print(name, flush=True)
        torch.testing.assert_close(outcome(*habit, True), outcome(*habit, False), rtol=1e-4, atol=1e-4, msg=lambda text: name + text)
    if not is_launched:
        try:
            outcome(*SWISH, True)
        except NotImplementedError as error:
            print(error)
"""


def test_with_torch_compile(python):
    assert "has no second derivative" in python(SCRIPT).stdout


def test_under_the_launcher(python):
    done = python(SCRIPT, before=["-m", "anywarp.launch", "--accelerate", "always"])
    assert "Grad-CAM" in done.stdout and "compiling failed" not in done.stderr
