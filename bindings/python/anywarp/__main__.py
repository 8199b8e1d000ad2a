"""The `anywarp` command."""

from __future__ import annotations

import signal
import sys

from . import _doctor, _native


def main() -> int:
    # Python's own handler would wait for the native half to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    arguments = sys.argv[1:]
    if [word for word in arguments if word != "--json"][:1] == ["doctor"]:
        return _doctor.run(arguments)
    return _native.command(["anywarp", *arguments])


if __name__ == "__main__":
    sys.exit(main())
