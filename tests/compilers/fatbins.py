"""Holds `anywarp doctor FILE` against NVIDIA's cuobjdump, on real libraries from PyPI and on fatbinary's output.

Usage: fatbins.py ANYWARP BIN   where BIN has cuobjdump, fatbinary and ptxas of CUDA 12.9.
"""

import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

LINUX, WINDOWS = ["manylinux1_x86_64", "manylinux2014_x86_64"], ["win_amd64"]


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def from_wheel(folder, requirement, platforms, member):
    wheels = Path(tempfile.mkdtemp(dir=folder))
    options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:", "--python-version=3.11"]
    options += [f"--platform={platform}" for platform in platforms]
    output(sys.executable, "-m", "pip", "download", *options, "--dest", wheels, requirement)
    return zipfile.ZipFile(next(wheels.iterdir())).extract(member, folder)


def with_suffixes(folder, tools):
    """PTX for one architecture and for one family, and machine code for one architecture."""
    images = []
    for architecture in ["90a", "100f"]:
        ptx = folder / f"{architecture}.ptx"
        ptx.write_text(f".version 8.8\n.target sm_{architecture}\n.address_size 64\n.visible .entry k() {{ ret; }}\n")
        images.append(f"--image3=kind=ptx,sm={architecture},file={ptx}")
    output(tools / "ptxas", "--gpu-name=sm_90a", folder / "90a.ptx", "--output-file", folder / "90a.cubin")
    images.append(f"--image3=kind=elf,sm=90a,file={folder / '90a.cubin'}")
    output(tools / "fatbinary", f"--create={folder / 'made.fatbin'}", *images)
    return folder / "made.fatbin"


def main():
    anywarp, tools = sys.argv[1], Path(sys.argv[2])
    with tempfile.TemporaryDirectory() as name:
        folder, nvjpeg = Path(name), "nvidia-nvjpeg-cu12==12.4.0.76"
        library = from_wheel(folder, nvjpeg, LINUX, "nvidia/nvjpeg/lib/libnvjpeg.so.12")
        extension = from_wheel(folder, "torchvision==0.20.1", LINUX, "torchvision/_C.so")
        made = with_suffixes(folder, tools)
        # cuobjdump for Linux reads no DLL, so that is held against the same release's Linux library.
        dll = from_wheel(folder, nvjpeg, WINDOWS, "nvidia/nvjpeg/bin/nvjpeg64_12.dll")
        for file, twin in [(library, library), (extension, extension), (made, made), (dll, library)]:
            listed = re.findall(r"sm_(\w+)\.(cubin|ptx)", output(tools / "cuobjdump", "-lelf", "-lptx", twin))
            theirs = {f"{'sm' if form == 'cubin' else 'compute'}_{number}" for number, form in listed}
            ours = json.loads(output(anywarp, "doctor", file, "--json"))["architectures"]
            assert ours and set(ours) == theirs, f"{file}: {ours}, but cuobjdump has {sorted(theirs)}"
            print(f"{Path(file).name}: {', '.join(ours)}")


main()
