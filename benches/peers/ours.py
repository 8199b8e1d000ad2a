"""anywarp's side: builds it, and drives `benches/serve.rs`."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from safetensors.numpy import load

import deformable
import networks
from problem import BenchmarkError, Problem
from timing import TURN_MS, Side


@dataclass(frozen=True)
class Served:
    problem: Problem
    driver: str
    side: Side


@dataclass(frozen=True)
class Anywarp:
    command: Path
    server: Path
    threads: int
    folder: Path

    @contextmanager
    def serve(self, case: str, backend: str) -> Iterator[Served]:
        weights = networks.checkpoint(case, self.folder) if case in networks.NETWORKS else None
        weights = deformable.export(case, self.folder) if case in deformable.MODELS else weights
        dump = self.folder / "dump.safetensors"
        arguments = [str(word) for word in (self.server, case, backend, self.threads, dump, weights) if word]
        with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def answer() -> str:
                assert process.stdout is not None
                if line := process.stdout.readline():
                    return str(line)
                raise BenchmarkError(f"anywarp ended with status {process.wait()} in {case} on {backend}")

            def side(count: int) -> list[float]:
                assert process.stdin is not None
                # Like a peer's, the calls follow each other without a gap, and no reader wakes up between them.
                process.stdin.write("\n" * count)
                process.stdin.flush()
                time.sleep(TURN_MS / 1000 if count > 1 else 0)
                return [float(answer()) for _ in range(count)]

            about = json.loads(answer())
            tensors = load(dump.read_bytes())
            output = tensors.pop("output")
            inputs = [tensors[f"input{index}"] for index in range(len(tensors))]
            problem = Problem(case, inputs, output, weights, about["device"], self.threads, self.folder)
            yield Served(problem, about["driver"], side)


def build() -> dict[str, Path]:
    """The executables `anywarp` and `serve`, by name."""
    command = ["cargo", "build", "--release", "--bin=anywarp", "--bench=serve"]
    done = subprocess.run(
        [*command, "--message-format=json-render-diagnostics"],
        cwd=Path(__file__).resolve().parents[2],
        stdout=subprocess.PIPE,
        check=True,
    )
    messages = map(json.loads, done.stdout.splitlines())
    return {message["target"]["name"]: Path(message["executable"]) for message in messages if message.get("executable")}
