"""For the launcher: what to say when a script stops for want of an extension."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from .._dropin.cpp_extension import UNBUILT
from .files import Files
from .report import facts, listing, printable
from .source import Source
from .survey import is_same, looks_compiled

# The user is waiting for an error message.
_SECONDS = 5


def _wanted(error: BaseException | None) -> Iterator[str]:
    """The modules that could not be had. Scripts often catch that error, and raise one of their own."""
    seen: list[BaseException] = []
    while error is not None and not any(error is each for each in seen):
        seen.append(error)
        if vars(error).get(UNBUILT):
            yield vars(error)[UNBUILT]
        elif isinstance(error, ImportError) and error.name:
            member = re.match(r"cannot import name '(\w+)'", str(error))
            yield f"{error.name}.{member[1]}" if member else error.name
        error = error.__cause__ or error.__context__


def _root() -> Path:
    """The script's checkout, or else the working folder if the script is in it, or else its own."""
    script, here = getattr(sys.modules.get("__main__"), "__file__", None), Path.cwd()
    folders = list(Path(script).resolve().parents) if script else [here]
    checkout = (folder for folder in folders if (folder / ".git").exists())
    return next(checkout, here if here in folders else folders[0])


def advice(error: BaseException) -> str | None:
    names = list(_wanted(error))
    if not names:
        return None
    root = _root()
    sources = (Source(*each) for each in Files(root, _SECONDS).python(having=b"xtension"))
    built = [mention.name for source in sources for mention in (*source.builds(), *source.loads())]
    name = next((name for name in names if looks_compiled(name) or any(is_same(name, each) for each in built)), None)
    if name is None and not any(name == each.partition(".")[0] for name in names for each in built):
        return None
    report = facts(root, _SECONDS)
    ours = [each["name"] for each in report["extensions"] if each["supplied"]]
    if name is None or any(is_same(name, each) for each in ours):
        if "PYTHONPATH=" not in report["command"]:
            return None
        return printable(["anywarp: the package need not be built, but must be on the path:", f"  {report['command']}"])
    lines = [
        f"anywarp: {name} is a compiled extension that anywarp does not supply, so it needs a build of its own.",
        "",
    ]
    return printable([*lines, *listing(report), f"To see this again: anywarp doctor {shlex.quote(str(root))}"])
