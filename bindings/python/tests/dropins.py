"""What the tests of the drop-in modules share."""

import torch


def reference(function, *inputs):
    """The result, a gradient for it, and those of the inputs."""
    leaves = [each.clone().requires_grad_() for each in inputs]
    output = function(*leaves)
    given = torch.randn_like(output)
    return output.detach(), given, list(torch.autograd.grad(output, leaves, given))


def same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


def zeros(*like):
    return [torch.zeros_like(each) for each in like]
