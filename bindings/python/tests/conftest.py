"""The tests run against the installed package. Those that need torch, ffmpeg or Ray say so when they are skipped."""

import importlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import anywarp

REPOSITORY = Path(os.environ.get("ANYWARP_REPOSITORY") or Path(__file__).parents[3])


def pytest_sessionstart():
    """`ANYWARP_EXPECT_PYTHON` lists the packages without which the run is to fail."""
    for package in filter(None, os.environ.get("ANYWARP_EXPECT_PYTHON", "").split(",")):
        __import__(package)


def pytest_generate_tests(metafunc):
    if "stored_case" in metafunc.fixturenames:
        cases = sorted((REPOSITORY / "tests/ops").glob("*/*.safetensors"))
        cases = [path for path in cases if path.parent.name not in ("corr_lookup", "convex_upsample")]
        assert cases
        metafunc.parametrize("stored_case", cases, ids=lambda path: f"{path.parent.name}-{path.stem}")


@pytest.fixture(params=["cpu", "vulkan"])
def backend(request):
    if not any(request.param in device.backends for device in anywarp.devices()):
        assert request.param not in os.environ.get("ANYWARP_EXPECT", "")
        pytest.skip(f"there is no {request.param} device")
    return request.param


@pytest.fixture(autouse=True, scope="session")
def empty_cache(tmp_path_factory):
    os.environ["ANYWARP_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def repository():
    return REPOSITORY


@pytest.fixture
def frames():
    return [REPOSITORY / f"examples/sample/frame{number}.png" for number in (1, 2)]


@pytest.fixture
def python(tmp_path):
    """Runs a script in a fresh process and an empty folder, beside any other files that are given."""

    def run(script, *, before=(), after=(), files=None, status=0):
        for name, text in {"script.py": script, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        words = [sys.executable, *before, "script.py", *map(str, after)]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Imports with the drop-ins on, from parent packages that are empty."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.syspath_prepend(tmp_path)
    pytest.importorskip("torch").manual_seed(0)
    anywarp.install()
    made = set()

    def load(name):
        tmp_path.joinpath(*name.split(".")[:-1]).mkdir(parents=True, exist_ok=True)
        importlib.invalidate_caches()
        made.add(name.partition(".")[0])
        return importlib.import_module(name)

    yield load
    for name in [name for name in sys.modules if name.partition(".")[0] in made]:
        del sys.modules[name]
