"""The launcher."""

import pytest

torch = pytest.importorskip("torch")


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch has CUDA here")
def test_the_launcher_gives_the_cpu_to_whatever_asks_for_cuda(python, repository):
    script = """
        import sys, threading, numpy, torch.utils.checkpoint, channelnorm_cuda, beside

        assert torch.cuda.is_available()
        place = "cuda" if torch.cuda.is_available() else "cpu"
        assert __name__ == "__main__" and sys.argv[2:] == ["--help"] and place == "cuda"
        torch.cuda.set_device(0)
        net = torch.nn.DataParallel(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).cuda(0).to("cuda:1"))
        x = torch.ones(3, 2, device="cuda").to(0).to(device=torch.device("cuda")).type("torch.cuda.FloatTensor")
        x = x + torch.cuda.FloatTensor(3, 2).normal_().cuda(x.get_device(), non_blocking=True)
        with torch.cuda.device(0), torch.cuda.device_of(x):
            assert x.is_cuda and x.device.type == "cpu"
        net(x).square().sum().backward()
        torch.optim.Adam(net.parameters()).step()
        torch.cuda.synchronize()
        made = []
        thread = threading.Thread(target=lambda: made.append(torch.zeros(1, device="cuda")))
        thread.start(), thread.join()
        assert made

        for layout in ("legacy", "zip"):
            for place in (None, "cuda:0", lambda storage, _: storage.cuda(0)):
                assert torch.load(f"{sys.argv[1]}/cuda-tag.{layout}.pth", place)
        torch.save({"best": numpy.float32(2)}, "best.pth")
        assert torch.load("best.pth")["best"] == 2

        class Scale(torch.autograd.Function):
            def __init__(self, factor):
                super().__init__()
                self.factor = factor
            def forward(self, x):
                self.save_for_backward(x)
                self.twice = self.double(self.factor)
                return self.factor * x * x
            def double(self, value):
                return 2 * value
            def backward(self, given):
                assert self.needs_input_grad == (True,)
                return given * self.twice * self.saved_tensors[0]

        x = torch.tensor(5.0, requires_grad=True)
        Scale(3)(x).backward()
        moved = torch.utils.checkpoint.checkpoint(lambda x: x.to("cuda") ** 2, x, use_reentrant=False)
        moved.backward()
        sys.exit(int(x.grad) - 10)
    """
    done = python(
        script,
        before=["-W", "ignore::FutureWarning", "-m", "anywarp.launch"],
        after=[repository / "tests/checkpoints/samples", "--help"],
        files={"beside.py": ""},
        status=30,
    )
    assert "no usable CUDA" in done.stderr and all(line.startswith("anywarp: ") for line in done.stderr.splitlines())


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch has CUDA here")
@pytest.mark.parametrize("context", ["spawn", "forkserver"])
def test_the_launcher_reaches_a_scripts_workers(python, context):
    script = """
        import sys, torch, correlation_cuda

        def collate(items):
            return torch.tensor(items).cuda()

        if __name__ == "__main__":
            loader = torch.utils.data.DataLoader([3, 4], num_workers=1, collate_fn=collate, multiprocessing_context=sys.argv[1])
            print(sum(loader).item())
    """
    assert python(script, before=["-m", "anywarp.launch"], after=[context]).stdout == "7\n"
