"""InternImage asks which version of `DCNv3` is installed, to know whether it takes `remove_center`."""

from __future__ import annotations

from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

NAME, _VERSION = "DCNv3", "1.1"


def find(context: Any = None) -> Iterator[Any]:
    """For `importlib.metadata`. It is found by name, and is not in a list of all that is installed."""
    if (getattr(context, "name", None) or "").lower() == NAME.lower():
        from importlib import metadata

        class Distribution(metadata.Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {_VERSION}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return path

        yield Distribution()


def add_to(resources: ModuleType) -> None:
    """For `pkg_resources`."""
    resources.working_set.add(resources.Distribution("anywarp", project_name=NAME, version=_VERSION), insert=False)


def is_asking(frame: FrameType | None) -> bool:
    """Whether the code that is importing something also names `DCNv3`."""
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    return frame is not None and NAME in (*frame.f_code.co_names, *frame.f_code.co_consts)


class PkgResources:
    """setuptools has dropped that module. This much of it is for code that `is_asking`."""

    @staticmethod
    def get_distribution(name: str) -> Any:
        from importlib import metadata

        return metadata.distribution(name)
