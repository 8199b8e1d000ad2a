"""`anywarp doctor`, with torch added to the report. Each check has its own process, since a broken one may crash."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

_COMMAND = "import sys; from anywarp import _native; sys.exit(_native.command(['anywarp', *sys.argv[1:]]))"
_LAUNCH = "`python -m anywarp.launch` trains and runs a script's models on any GPU, or else on the CPU"


def _python(*arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, *arguments], stdout=subprocess.PIPE, encoding="utf-8", check=False, **options
    )


def _read_repository(folder: Path, *, as_json: bool) -> int:
    from . import _repository

    if not os.access(folder, os.R_OK | os.X_OK):
        print(f"error: there is no permission to read {str(folder)!r}", file=sys.stderr)
        return 1
    report = _repository.facts(folder)
    text = json.dumps(report, indent=2) if as_json else _repository.describe(report)
    sys.stdout.buffer.write(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))
    return 0


def run(arguments: list[str]) -> int:
    _, *rest = [word for word in arguments if word not in ("--json", "--")]
    if len(rest) == 1 and os.path.isdir(rest[0]):
        return _read_repository(Path(rest[0]), as_json="--json" in arguments)
    done = _python("-c", _COMMAND, *arguments)
    report = _machine(done.stdout)
    if done.returncode != 0 or not (report or re.match(r"anywarp \d", done.stdout)):
        print(done.stdout, end="")
        return done.returncode
    if report:
        print(json.dumps({**report, "torch": _check(report)}, indent=2))
    else:
        print(done.stdout, flush=True)
        print(
            _describe(_check(_machine(_python("-c", _COMMAND, *arguments, "--json", stderr=subprocess.DEVNULL).stdout)))
        )
    return 0


def _machine(text: str) -> dict[str, Any]:
    """The report, if this is the JSON of the machine's, rather than text or a file's."""
    try:
        report: dict[str, Any] = json.loads(text)
    except ValueError:
        return {}
    return report if "backends" in report else {}


def _check(report: dict[str, Any]) -> dict[str, Any] | None:
    if importlib.util.find_spec("torch") is None:
        return None
    facts: dict[str, Any] = dict.fromkeys(["version", "cuda", "cudnn", "cuda_error", "cudnn_error"], None) | {
        "architectures": []
    }
    try:
        done = _python("-m", "anywarp._probe", stderr=subprocess.PIPE, timeout=180)
        failure = (
            done.returncode and (done.stderr.strip() or f"it ended with status {done.returncode}").splitlines()[-1]
        )
    except subprocess.TimeoutExpired:
        failure = "it did not answer within three minutes"
    if failure:
        return {**facts, "problems": [{"cause": f"torch does not work: {failure}", "help": "reinstall it"}]}
    facts |= json.loads(done.stdout.splitlines()[-1])
    ways = [
        (card["name"], way["driver"])
        for card in report.get("devices", [])
        for way in card["adapters"]
        if way["backend"] == "cuda"
    ]
    return {**facts, "problems": [{"cause": cause, "help": fix} for cause, fix in problems(facts, ways)]}


def _covers(built: str, card: int) -> bool:
    """Machine code serves later cards of its generation, and PTX all later ones. An `a` means that card alone."""
    found = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", built)
    if not found or int(found[2]) > card or (found[3] == "a" and int(found[2]) != card):
        return False
    return (found[1], found[3]) == ("compute", "") or int(found[2]) // 10 == card // 10


def problems(torch: dict[str, Any], cards: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Causes and fixes. A card is its name, and its driver as in `CUDA 12.4, sm_86`."""
    if torch["cuda"] is None:
        fix = f"install a CUDA build to use the {cards[0][0]}; {_LAUNCH}" if cards else _LAUNCH
        return [("this build of torch has no CUDA", fix)] if torch["cuda_error"] else []
    found = []
    for name, driver in cards:
        major, card = (int(number) for number in re.findall(r"(?:CUDA |sm_)(\d+)", driver))
        if major < int(torch["cuda"].split(".")[0]):
            found.append(
                (
                    f"torch needs CUDA {torch['cuda']}, but the driver has only CUDA {major}",
                    f"update the driver, or install a build for CUDA {major}",
                )
            )
        if torch["architectures"] and not any(_covers(built, card) for built in torch["architectures"]):
            found.append(
                (
                    f"torch has no kernels for the {name}, which is sm_{card}",
                    f"install a build that lists it; {_LAUNCH}",
                )
            )
        if torch["cudnn"] and torch["cudnn"] < 8000 and card >= 80:
            found.append((f"cuDNN {torch['cudnn']} is older than the {name}", "install a torch with cuDNN 8 or later"))
    if torch["cuda_error"] and not found:
        found.append((f"torch cannot use CUDA: {torch['cuda_error']}", _LAUNCH))
    if torch["cudnn_error"]:
        found.append(
            (
                f"cuDNN fails: {torch['cudnn_error']}",
                "take other cuDNNs off LD_LIBRARY_PATH, or set torch.backends.cudnn.enabled = False",
            )
        )
    return found


def _describe(torch: dict[str, Any] | None) -> str:
    if torch is None:
        return "PyTorch is not installed"
    lines = [f"PyTorch {torch['version'] or ''}"]
    if torch["cuda"]:
        lines.append(f"  CUDA {torch['cuda']}, cuDNN {torch['cudnn']}, built for {' '.join(torch['architectures'])}")
    lines += [f"  {problem['cause']}\n    help: {problem['help']}" for problem in torch["problems"]] or [
        "  its GPU kernels run"
    ]
    return "\n".join(lines)
