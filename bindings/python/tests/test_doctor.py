"""`anywarp doctor DIRECTORY`, and the same report when a launched script misses an extension."""

import json
import os
import shlex
import subprocess
import sys
import textwrap

import pytest

from anywarp import _repository

SETUP = """
    import torch
    from setuptools import setup
    from torch.utils.cpp_extension import CppExtension, CUDAExtension

    open("ran", "w")

    def native(name, package):
        kind = CUDAExtension if torch.cuda.is_available() else CppExtension
        return kind(name=f"{package}.{name}", sources=[name + ".cu"])

    TOP = "warp"
    setup(ext_modules=[native("deform_conv_ext", package="lib.ops"), native("voxels", "lib.ops"), CUDAExtension(TOP + "_gpu", [])])
"""
KERNEL = (
    'import cupy\nTEXT = """__global__ void {}(float* out) {{}}"""\ncupy.RawKernel(TEXT, "k")(args=[x.data_ptr()])\n'
)
FILES = {
    "setup.py": SETUP,
    "train.py": "import argparse, lib.ops\nfrom mmcv.ops import MultiScaleDeformableAttention\nopen('ran', 'w')\n",
    "tools/count.py": "if __name__ == '__main__':\n    import scatter_cuda\n",
    "lib/__init__.py": "",
    "lib/settings.py": "use_cuda = _C = True\ndef to_cuda(): pass\n",
    "lib/DCNv3.py": "class DCNv3: pass\n",
    "lib/net.py": "from .settings import use_cuda, _C\nfrom . import to_cuda, DCNv3\nfrom torch import _C\n",
    "lib/ops/__init__.py": "from . import deform_conv_ext, voxels\ntry:\n    import alt_cuda_corr\nexcept ImportError:\n    pass\n",
    "lib/jit/both.py": """
        from torch.utils.cpp_extension import load as compile_it
        compile_it("any_name", [os.path.join(here, "act.cpp")])
        compile_it(name="fused", sources=["other.cpp"])
    """,
    "lib/jit/act.cpp": 'm.def("fused_bias_act", &act);',
    "lib/jit/other.cpp": 'm.def("adam_step", &step);',
    "lib/cost.py": KERNEL.format("correlation"),
    "lib/blur.py": KERNEL.format("blur"),
    "old/build.py": "from torch.utils.ffi import create_extension\nprint 'building'\nffi = create_extension(\n    '_ext.dcn_v2')\n",
    "old/dcn_v2_func.py": "print 'import fake_cuda'\n'''\nimport quoted_cuda\n'''\nif x <> 1:\n\tfrom ._ext import dcn_v2\n",
    "venv/pyvenv.cfg": "",
    "venv/other.py": "import foreign_cuda\n",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return folder


def doctor(*words):
    done = subprocess.run(
        [sys.executable, "-m", "anywarp", *map(str, words)], capture_output=True, timeout=120, check=True
    )
    return done.stdout.decode()


def statuses(report):
    return {each["name"]: each["status"] for each in report["extensions"]}


def test_it_lists_what_is_built_or_imported_and_runs_nothing(tmp_path):
    folder = write(tmp_path / "it's a $(repo)", FILES)
    report = json.loads(doctor("--json", "doctor", folder))
    supplied = ["lib.ops.deform_conv_ext", "alt_cuda_corr", "any_name", "cost", "_ext.dcn_v2"]
    missing = ["lib.ops.voxels", "warp_gpu", "scatter_cuda", "fused", "blur"]
    assert statuses(report) == {
        **dict.fromkeys(supplied, "supplied"),
        **dict.fromkeys(missing, "missing"),
        "mmcv._ext": "partly",
    }
    found = {each["name"]: each for each in report["extensions"]}
    assert {name for name in found if found[name]["optional"]} == {"alt_cuda_corr", "scatter_cuda"}
    assert found["_ext.dcn_v2"]["built_by"] == [{"file": "old/build.py", "line": 3}]
    assert found["_ext.dcn_v2"]["imported_by"] == [{"file": "old/dcn_v2_func.py", "line": 6}]
    assert report["scripts"] == ["train.py", "tools/count.py"] and report["complete"]
    launch = ["PYTHONPATH=.", "python", "-m", "anywarp.launch", "train.py"]
    assert shlex.split(report["command"]) == ["cd", str(folder), "&&", *launch]

    above, below = doctor("doctor", folder).split("Missing\n")
    assert all(name in above for name in supplied) and all(name in below for name in missing)
    assert report["command"] in below and not list(tmp_path.rglob("ran"))


@pytest.mark.skipif(sys.platform != "linux", reason="it needs links, pipes and names that are not text")
def test_it_bears_whatever_a_folder_holds(tmp_path):
    folder = write(
        tmp_path / "odd",
        {
            "latin.py": b"# coding: latin-1\nname = '\xe9'\nimport a_cuda\n",
            "undeclared.py": b"# \xb5\xff\r\nimport b_cuda\r\n",
            "marked.py": b"\xef\xbb\xbfimport c_cuda\nprint 1\n",
            "binary.py": bytes(range(256)) * 50,
            "deep.py": "x = " + "(" * 5000 + ")" * 5000 + "\ny = " + "1+" * 5000 + "1\nimport d_cuda\n",
            "open.py": "import e_cuda\n" + "'''\"" * 20001,
            "large.py": "#" * (2 << 20),
            "\x1b[2J\udcff.py": "import f_cuda\n",
            "-run.py": "import sys\nsys.argv\n",
            **{f"frames/{number}.png": "" for number in range(2500)},
            "frames/z/late.py": "import g_cuda\n",
        },
    )
    write(tmp_path, {"outside/other.py": "import outside_cuda\n"})
    for name, target in {
        "loop": folder,
        "away": tmp_path / "outside",
        "gone.py": "nowhere",
        "self.py": "self.py",
    }.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.py")
    report = _repository.facts(folder)
    assert statuses(report) == {f"{letter}_cuda": "missing" for letter in "abcdefg"}
    assert report["unread"] == ["large.py"] and report["command"].endswith(" ./-run.py")
    assert "\\x1b[2J\\udcff.py:1" in doctor("doctor", folder)

    hurried = _repository.facts(folder, seconds=0)
    assert not hurried["complete"] and "too much to read" in _repository.describe(hurried)
    assert "No compiled extension" in _repository.describe(_repository.facts(write(tmp_path / "plain", {"a.py": ""})))


def test_an_error_for_a_missing_extension_gets_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, FILES))
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(tmp_path / "train.py"), raising=False)
    wrapped = RuntimeError("please compile it")
    wrapped.__context__ = ModuleNotFoundError("No module named 'warp_gpu'", name="warp_gpu")
    assert "warp_gpu is a compiled extension" in _repository.advice(wrapped)
    text = _repository.advice(ImportError("cannot import name 'voxels' from 'lib.ops'", name="lib.ops"))
    assert "lib.ops.voxels is a compiled" in text and "Supplied by anywarp\n  lib.ops.deform_conv_ext" in text
    assert "PYTHONPATH=. " in _repository.advice(ModuleNotFoundError("No module named 'lib'", name="lib"))
    assert _repository.advice(ModuleNotFoundError("No module named 'tqdm'", name="tqdm")) is None
    assert _repository.advice(ValueError("warp_gpu")) is None


def test_the_launcher_prints_it(python):
    done = python("import warp_gpu", before=["-m", "anywarp.launch"], files={"setup.py": SETUP}, status=1)
    assert "No module named 'warp_gpu'" in done.stderr and "anywarp does not supply" in done.stderr
    assert "built by setup.py:13" in done.stderr
