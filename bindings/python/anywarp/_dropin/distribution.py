"""InternImage asks which version of `DCNv3` is installed, to know whether it takes `remove_center`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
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


def tell_pkg_resources() -> None:
    """setuptools has dropped that module. Where it is gone, one that can only give versions takes its place."""
    from importlib import import_module, metadata

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            resources = import_module("pkg_resources")
    except ImportError:
        resources = sys.modules["pkg_resources"] = ModuleType("pkg_resources")
        vars(resources).update(
            __spec__=ModuleSpec("pkg_resources", None),
            get_distribution=lambda name: SimpleNamespace(project_name=name, version=metadata.version(name)),
            DistributionNotFound=metadata.PackageNotFoundError,
        )
    if hasattr(resources, "working_set"):
        resources.working_set.add(resources.Distribution("anywarp", project_name=NAME, version=_VERSION), insert=False)
