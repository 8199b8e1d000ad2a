"""Fetches a model from Hugging Face, and checks that anywarp and the hub's own client share one cache.

Usage: hub.py ANYWARP   It needs huggingface_hub and the network.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download, scan_cache_dir

REPOSITORY, MODEL = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"


def inspect(file, cache, **variables):
    words = [Path(sys.argv[1]).resolve(), "inspect", f"hf:{REPOSITORY}/{file}", "--json"]
    environment = {**os.environ, "HF_HUB_CACHE": cache, **variables}
    return subprocess.run(words, env=environment, capture_output=True, text=True, check=False)


def main():
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        first = inspect(MODEL, ours)
        assert first.returncode == 0 and "downloading" in first.stderr, first.stderr
        assert json.loads(first.stdout)["runnable"], first.stdout
        assert inspect(MODEL, ours).stderr == ""
        # A small file has Git's checksum. It arrives, and is then found to be no model.
        assert "not a checkpoint" in inspect("config.json", ours).stderr
        assert "cannot download" in inspect("absent.onnx", ours).stderr

        for file in (MODEL, "config.json"):
            found = Path(hf_hub_download(REPOSITORY, file, cache_dir=ours, local_files_only=True))
            fetched = Path(hf_hub_download(REPOSITORY, file, cache_dir=theirs))
            assert found.relative_to(ours) == fetched.relative_to(theirs) and found.readlink() == fetched.readlink()
            assert found.read_bytes() == fetched.read_bytes()
        scan = scan_cache_dir(ours)
        assert not scan.warnings and [repository.nb_files for repository in scan.repos] == [2], scan
        assert inspect(MODEL, theirs, HF_HUB_OFFLINE="1").stdout == first.stdout
    print("anywarp and huggingface_hub read each other's caches")


if __name__ == "__main__":
    main()
