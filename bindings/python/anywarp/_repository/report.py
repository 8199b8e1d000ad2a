"""What `anywarp doctor DIRECTORY` prints."""

from __future__ import annotations

import os
import shlex
from pathlib import Path, PurePosixPath
from typing import Any

from .files import Files
from .source import Mention
from .survey import Extension, Survey

SECONDS = 50
_MOST_SHOWN = 6
_USUAL_SCRIPTS = ("main", "demo", "train", "run", "infer", "predict", "generate", "script", "test", "eval")
_HEADINGS = {"supplied": "Supplied by anywarp", "partly": "Supplied in part", "missing": "Missing"}


def _places(mentions: list[Mention]) -> list[dict[str, Any]]:
    return [{"file": str(file), "line": line} for file, line in dict.fromkeys(each[1:3] for each in mentions)]


def _extension(extension: Extension) -> dict[str, Any]:
    return {
        "name": extension.name,
        "kind": extension.kind,
        "supplied": extension.status != "missing",
        "status": extension.status,
        "origin": extension.origin or None,
        "lacks": extension.lacks or None,
        "optional": bool(extension.imported_by) and all(each.is_optional for each in extension.imported_by),
        "built_by": _places(extension.built_by),
        "imported_by": _places(extension.imported_by),
    }


def _as_word(path: str) -> str:
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def _command(survey: Survey, script: PurePosixPath | None) -> str:
    paths = os.pathsep.join(map(str, survey.import_paths))
    launch = f"python -m anywarp.launch {_as_word(str(script)) if script else 'SCRIPT'}"
    launch = f"PYTHONPATH={shlex.quote(paths)} {launch}" if paths else launch
    return launch if survey.files.root == Path() else f"cd {_as_word(str(survey.files.root))} && {launch}"


def _scripts(survey: Survey) -> list[PurePosixPath]:
    """The likeliest first. Some have no sign of being one but their name."""
    builders = {
        each.file.parent for extension in survey.extensions for each in extension.built_by if each.file.parts[1:]
    }
    files = (path for path in survey.files.paths if path.suffix == ".py" and len(path.parts) == 1)
    named = (path for path in files if path.name.startswith(_USUAL_SCRIPTS))

    def rank(path: PurePosixPath) -> tuple[object, ...]:
        is_aside = bool({"test", "tests"}.intersection(path.parts) or builders.intersection(path.parents))
        is_aside |= len(path.parts) > 1 and path.parts[0] not in survey.torch_folders
        usual = next((at for at, start in enumerate(_USUAL_SCRIPTS) if path.name.startswith(start)), None)
        return is_aside, usual is None, len(path.parts), usual, len(path.name), path

    return sorted({*survey.scripts, *named}, key=rank)


def facts(root: Path, seconds: float = SECONDS) -> dict[str, Any]:
    survey = Survey(Files(root, seconds))

    scripts = _scripts(survey)
    return {
        "directory": str(root),
        "extensions": [_extension(each) for each in survey.extensions],
        "scripts": [str(each) for each in scripts],
        "command": _command(survey, scripts[0] if scripts else None),
        "unread": sorted(map(str, survey.files.unread)),
        "complete": survey.files.is_complete,
    }


def _some(items: list[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def _lines(extension: dict[str, Any]) -> list[str]:
    origin = f" ({extension['origin']})" if extension["origin"] else ""
    lines = [f"  {extension['name']}{origin}"]
    made = {"compiled": "built by", "jit": "compiled when it runs, by", "cupy": "CuPy kernels in"}[extension["kind"]]
    imported = "imported on some paths only, by" if extension["optional"] else "imported by"
    for words, places in [(made, extension["built_by"]), (imported, extension["imported_by"])]:
        if places:
            lines.append(f"    {words} {_some(['{file}:{line}'.format(**place) for place in places], 2)}")
    return lines + [f"    anywarp lacks {extension['lacks']}"] * bool(extension["lacks"])


def printable(lines: list[str]) -> str:
    """A file's name may hold anything, and must not steer the terminal."""
    return "\n".join("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line) for line in lines)


def listing(report: dict[str, Any]) -> list[str]:
    lines = []
    for status, heading in _HEADINGS.items():
        found = [line for each in report["extensions"] if each["status"] == status for line in _lines(each)]
        lines += [heading, *found, ""] if found else []
    return lines


def describe(report: dict[str, Any]) -> str:
    lines = listing(report) or [f"No compiled extension or CuPy kernel was found in {report['directory']}.", ""]
    if any(each["status"] == "missing" for each in report["extensions"]):
        lines += ["Code that calls a missing one still needs a build of it. The rest runs without.", ""]
    if any(each["kind"] == "cupy" for each in report["extensions"]):
        lines += ["What a CuPy kernel computes is checked for certain only when it is launched.", ""]
    if report["unread"]:
        lines += [f"Unreadable or too large: {_some(report['unread'], _MOST_SHOWN)}", ""]
    if not report["complete"]:
        lines += ["There was too much to read in time. For the rest, name a folder further down.", ""]
    lines += ["Start it with", f"  {report['command']}"]
    if report["scripts"][1:]:
        lines.append(f"Its other scripts: {_some(report['scripts'][1:], _MOST_SHOWN)}")
    return printable(lines)
