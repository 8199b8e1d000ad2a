"""The folder in which a repository's scripts run, and the files that are generated for them."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy
from PIL import Image

HERE = Path(__file__).resolve().parent


@dataclass
class Workplace:
    checkout: Path
    folder: Path
    accelerate: str

    def path(self, name: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _python(self, *words: object) -> str:
        environment = {
            **os.environ,
            "TORCH_HOME": str(self.folder),
            "PYTHONDONTWRITEBYTECODE": "1",
            "MPLBACKEND": "Agg",
        }
        command = [sys.executable, "-m", "anywarp.launch", *map(str, words)]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{command} failed:\n{done.stderr[-4000:]}"
        return done.stdout + done.stderr

    def launch(self, script: str, *arguments: object, through: str | None = None) -> str:
        """Returns all that the script printed. `through` is a script of ours that starts it."""
        starter = [HERE / through] if through else []
        output = self._python("--accelerate", self.accelerate, *starter, self.checkout / script, *arguments)
        if os.environ.get("VERBOSE"):
            print(*(line for line in output.splitlines() if "anywarp: " in line), sep="\n", file=sys.stderr)
        assert ("GFLOP ran in anywarp" in output) == (self.accelerate == "always"), output[-4000:]
        return output

    def make_weights(self, kind: str, name: str) -> None:
        if not self.path(name).exists():
            self._python("--accelerate", "never", HERE / "weights.py", kind, self.checkout, self.path(name))

    def make_frames(self, pattern: str, count: int, height: int, width: int, labels: int = 0) -> None:
        """A smooth pattern that moves right by a pixel a frame. With `labels`, it is a map of that many."""
        coarse = numpy.random.default_rng(0).integers(0, 256, (height // 8, width // 8, 3), "uint8")
        scene = numpy.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))
        for index in range(count):
            frame = numpy.roll(scene, index, 1)
            Image.fromarray(frame[..., 0] // (256 // labels + 1) if labels else frame).save(self.path(pattern % index))

    def take_picture(self, pattern: str) -> numpy.ndarray:
        """The last of the files that match. They are removed, so that a later run has to write them again."""
        paths = sorted(self.folder.glob(pattern))
        assert paths, f"nothing was written to {pattern}"
        picture = numpy.array(Image.open(paths[-1]))
        for path in paths:
            path.unlink()
        return picture
