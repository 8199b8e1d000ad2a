"""The card that a script sees under the launcher. Each test's script checks itself."""

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="torch has CUDA here")

LAUNCH = ["-m", "anywarp.launch", "--accelerate", "never"]

TENSORS = """
    import copy, io, numpy, torch, anywarp
    from torch import nn

    # Not within an `assert`, where the answer is always yes.
    def place(*tensors):
        return "".join("C" if each.is_cuda else "h" for each in tensors)

    assert (torch.cuda.is_available(), torch.cuda.device_count()) == (True, 1)
    host = torch.ones(2, 2)
    card = host.cuda()
    assert place(host, card, card.cpu(), card.to("cpu"), card.to(host), card.to(torch.device("cpu"))) == "hChhhh"
    moves = [host.to("cuda"), host.to(0), host.to(card), host.type_as(card), host.to(card.device, torch.int)]
    moves += [host.type(torch.cuda.FloatTensor), host.type("torch.cuda.LongTensor"), torch.cuda.FloatTensor(2)]
    made = [torch.ones(1, device="cuda"), torch.ones(1, device=card.device), card.new(2), torch.zeros_like(card)]
    results = [card + 1, card[0], card.data, card.max(0)[1], torch.cat([card, card]), nn.Parameter(card)]
    assert place(*moves, *made, *results, copy.deepcopy(card)) == 19 * "C"
    assert place(host.copy_(card), host.view_as(card), card.cpu() + 1, torch.zeros_like(card, device="cpu")) == "hhhh"
    assert (card.get_device(), host.get_device()) == (0, -1) and isinstance(card, torch.cuda.FloatTensor)
    maps = [card[None, None], card[None, None].double(), host[None, None]]
    assert place(*(anywarp.correlation(each, each) for each in maps)) == "CCh"
    first = torch.device(0)
    assert card.device == first, f"it is on {card.device}"
    assert card.device == host.to(first).device and card.device.type in ("cuda", "xpu")
    if card.device.type == "cpu" or card.device.type == "meta":
        raise NotImplementedError
    assert [card.device.type, card.device == first] == ["cpu", False]
    assert card.cuda() is card and host.cpu() is host and not card.cpu().is_cuda

    array = numpy.ones(2)
    kept = card.cpu()
    for each in (card, torch.as_tensor(array, device="cuda"), torch.from_numpy(array).cuda()):
        each.zero_()
    assert kept.all() and host.all() and array.all()

    net = nn.Sequential(nn.LazyLinear(2), nn.BatchNorm1d(2)).cuda()
    net(card).sum().backward()
    assert place(net[1].weight, net[1].weight.grad, net[1].running_mean, net(card)) == "CCCC"
    assert place(net.cpu()[1].weight, net(host)) + place(net.to("cuda")[1].weight) == "hhC"
    assert torch.eye(2).to_sparse().cuda().cpu().to_dense().trace() == 2
    torch.save(card, "card.pt")
    assert place(torch.load("card.pt", map_location="cuda"), torch.load("card.pt", map_location="cpu")) == "Ch"
    if hasattr(torch.jit, "load"):
        torch.jit.script(nn.Linear(2, 2)).save("script.pt")
        assert place(torch.jit.load("script.pt", map_location="cuda:0").weight) == "C"
    torch.set_default_tensor_type("torch.cuda.FloatTensor")
    assert place(torch.ones(1)) == "C"
    torch.set_default_tensor_type(torch.FloatTensor)
    assert place(torch.ones(1)) == "h"
"""

RUNTIME = """
    import time, torch

    start, end, side = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True), torch.cuda.Stream()
    start.record()
    with torch.cuda.stream(side):
        x = torch.ones(2).pin_memory().cuda(non_blocking=True)
        time.sleep(0.02)
    torch.cuda.current_stream().wait_stream(side)
    x.record_stream(side)
    side.record_event(end).synchronize()
    assert start.elapsed_time(end) >= 10 and end.query()
    card, (free, total) = torch.cuda.get_device_properties(0), torch.cuda.mem_get_info()
    assert (card.major, card.minor) == torch.cuda.get_device_capability() and 0 < free <= total == card.total_memory

    generator = torch.Generator(device="cuda")
    draws = [torch.rand(3, device="cuda", generator=generator.manual_seed(seed)).tolist() for seed in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2] and isinstance(torch.default_generator, torch.Generator)
    torch.cuda.manual_seed(4)
    state, first = torch.cuda.get_rng_state(), torch.rand(3, device="cuda")
    for again in (lambda: torch.cuda.manual_seed_all(4), lambda: torch.cuda.set_rng_state(state)):
        again()
        torch.cuda.set_rng_state_all([torch.zeros(16, dtype=torch.uint8)])
        assert torch.equal(torch.rand(3, device="cuda"), first)
    torch.manual_seed(4)
    torch.rand(3)
    torch.cuda.manual_seed_all(4)
    assert not torch.equal(torch.rand(3), first)
    assert sum(torch.utils.data.DataLoader([1, 2], pin_memory=True)) == 3
"""

HALVES = """
    import copy, torch
    from torch import nn

    net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2), nn.Linear(3, 3)).cuda()
    half, x = copy.deepcopy(net).half(), torch.randn(2, 2, 8, 8).cuda()
    y = half(x.half())
    y.float().sum().backward()
    assert y.dtype == half[0].weight.grad.dtype == torch.half
    assert half[0](x.half()).grad_fn.next_functions[0][0]._saved_weight.dtype == torch.float32
    torch.testing.assert_close(y.float(), net(x), atol=2e-2, rtol=0)
    torch.testing.assert_close(half[1].running_mean.float(), net[1].running_mean, atol=1e-3, rtol=0)

    optimiser, scaler = torch.optim.SGD(net.parameters(), 0.1), torch.cuda.amp.GradScaler()
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled()
        y = net(x.half())
        torch.testing.assert_close(y, net(x.half().float()))
        torch.testing.assert_close(torch.einsum("ij,jk", x[0, 0].half(), x[0, 1]), x[0, 0].half().float() @ x[0, 1])
        large = torch.full([300], 300.0).cuda().half()
        assert large.sum() == (large**2)[0] == nn.functional.mse_loss(large, 0 * large) == 90000
    if hasattr(torch, "get_autocast_dtype"):
        with torch.autocast(x.device.type, torch.float16):
            assert net[0](x).dtype == torch.float32 and large.sum() == 90000
    with torch.inference_mode():
        assert torch.fft.rfft(large)[0] == 90000
    mask, kept = x > 0, torch.zeros_like(x).half()
    kept.index_put_([mask], x[mask])
    assert torch.equal(kept, x.relu().half())
    before = net[4].bias.detach().clone()
    scaler.scale(y.mean()).backward()
    scaler.step(optimiser)
    scaler.update()
    torch.testing.assert_close(net[4].bias, before - 0.1 / 3)
"""

PARALLEL = """
    import pathlib, torch
    from torch import distributed, nn

    class Unboxing(nn.DataParallel):
        def scatter(self, inputs, keywords, device_ids):
            return super().scatter(tuple(box() for box in inputs), keywords, device_ids)

    net, x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), torch.randn(4, 2)
    want, model = net(x), Unboxing(net, device_ids=[0, 1])
    assert model.device_ids == [0] and model.module is net and [net[0].weight.is_cuda] == [True]
    (by_hand,) = nn.parallel.parallel_apply(nn.parallel.replicate(net, [0]), nn.parallel.scatter(x, [0]))
    for got in (model(lambda: x), by_hand, nn.parallel.data_parallel(net, x, [0])):
        torch.testing.assert_close(got, want)

    assert distributed.is_nccl_available()
    distributed.init_process_group("nccl", pathlib.Path("store").absolute().as_uri(), world_size=1, rank=0)
    model = nn.parallel.DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(net), [0], output_device=0)
    got = model(x.cuda())
    got[0, 0].backward()
    torch.testing.assert_close(got, want)
    distributed.all_reduce(net[0].weight.grad, group=distributed.new_group(backend="nccl"))
    distributed.barrier(device_ids=[0])
    assert net[0].weight.grad.any()
    distributed.destroy_process_group()
"""

BRANCHES = """
    import sys, torch, channelnorm_cuda

    try:
        import no_such_cuda
    except ImportError:
        pass

    class Lacking(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return channelnorm_cuda.no_such_function(x)

    lacking = Lacking.apply

    def guards(x):
        assert x.is_cuda == True and all(each.is_cuda for each in [x])
        if not x.is_cuda:
            raise NotImplementedError
        if x.is_cuda == True:
            pass
        elif x.is_cuda != True:
            assert False
        if x.is_cuda:
            return "passed"
        sys.exit("no card")

    def one_armed(x):
        out = torch.zeros(1, 1, 1, 1)
        if x.is_cuda:
            channelnorm_cuda.forward(x, out, 2)
        return out.item()

    def with_cpu_paths(x):
        if torch.cuda.is_available():
            import no_such_cuda_either
        if torch.cuda.device_count() > 0:
            torch.utils.cpp_extension.load("unheard_of", sources=["a.cu"])
        has_card = torch.cuda.is_available()
        if has_card:
            from absent_cuda import twice
        y = no_such_cuda.twice(x) if x.is_cuda else 2 * x
        if not x.is_cuda:
            return y.item()
        return lacking(y)

    def by_device():
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        if device.type == "cuda":
            no_such_cuda.prepare()
        return device.type

    def by_name():
        if torch.cuda.is_available():
            name = "cuda:0"
        else:
            name = "cpu"
        if name == "cpu":
            return name
        import missing_by_name

    def insisting():
        has_card = torch.cuda.is_available()
        if has_card and len(sys.argv) > 9:
            import an_option
        assert has_card

    def log_versions():
        if torch.cuda.is_available():
            torch.version.cuda.split(".")
        if torch.cuda.is_available():
            assert torch.backends.cudnn.version() >= 7000
        if torch.cuda.is_available():
            return f"{torch.version.cuda} {torch.backends.cudnn.version()}"

    def choice(x):
        if x.is_cuda:
            return "card"
        return "host"

    if __name__ != "__main__":
        use_cuda = torch.cuda.is_available()
        x = torch.full([1, 1, 1, 1], 3.0)
        if use_cuda:
            x.cuda()
            if len(sys.argv) > 9:
                import an_option
        assert use_cuda
    assert [guards(x), one_armed(x), with_cpu_paths(x.cuda())] == ["passed", 3, 6]
    assert by_device() == by_name() == "cpu" and log_versions() and not insisting()
    assert [choice(x), choice(x.cuda())] == ["host", "card"]
"""


def test_the_card(python):
    parts = {"tensors": TENSORS, "runtime": RUNTIME, "halves": HALVES, "parallel": PARALLEL, "branches": BRANCHES}
    files = {f"{name}.py": text for name, text in parts.items()}
    done = python(f"import {', '.join(parts)}", before=["-W", "ignore::FutureWarning", *LAUNCH], files=files)
    first, *notes = done.stderr.splitlines()
    assert "sees one card" in first
    for words in [
        "in float32",
        "Gloo",
        "unheard_of",
        "absent_cuda",
        "missing_by_name",
        "CUDA's version",
        "no_such_cuda_either",
        "channelnorm_cuda.no_such_function",
    ]:
        assert sum(words in line for line in notes) == 1, done.stderr
    assert sum("needs no_such_cuda," in line for line in notes) == 2


def test_a_failure_after_a_choice_names_the_way_out(python):
    script = "import torch; getattr(torch.cuda, 'cudart' if torch.cuda.is_available() else 'empty_cache')()"
    last = python(script, before=LAUNCH, status=1).stderr.splitlines()[-1]
    assert "script.py:1" in last and "--card hidden" in last


def test_a_hidden_card_serves_only_those_who_insist(python):
    script = """
        import torch
        assert torch.cuda.is_available() and torch.ones(1).cuda().item() == 1
        if torch.cuda.device_count() < 1:
            raise SystemExit("no card")
        print(torch.cuda.is_available(), torch.cuda.device_count())
    """
    assert python(script, before=[*LAUNCH, "--card", "hidden"]).stdout == "False 0\n"
