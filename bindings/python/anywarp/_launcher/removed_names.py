"""Names that Python and its libraries have removed. One is supplied only where it is missing, and is told at its first use."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import math
import multiprocessing
import sys
import warnings
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from .._dropin.hooks import after_import
from .notes import is_script, say_once

_HERE, _IMAGES = __name__, f"{__package__}.old_images"


def _same(module: str, names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names.split()}


# For each module, its old names and what they stand for.
_REMOVED = {
    "collections": _same(
        "collections.abc",
        "Callable Container Hashable Iterable Iterator Mapping MutableMapping MutableSequence MutableSet Sequence Set Sized",
    ),
    "fractions": _same(_HERE, "gcd"),
    "inspect": _same(_HERE, "getargspec"),
    "pkgutil": _same(_HERE, "find_loader"),
    "time": {"clock": "time:perf_counter"},
    "numpy": {
        **_same("builtins", "bool complex float int object str"),
        "Inf": "numpy:inf",
        "NaN": "numpy:nan",
        "float_": "numpy:float64",
        "product": "numpy:prod",
        "bool8": "numpy:bool_",
        "asscalar": f"{_HERE}:asscalar",
    },
    "PIL.Image": {"ANTIALIAS": "PIL.Image:LANCZOS", "CUBIC": "PIL.Image:BICUBIC", "LINEAR": "PIL.Image:BILINEAR"},
    "scipy.misc": _same(_IMAGES, "bytescale fromimage imread imresize imrotate imsave toimage"),
    "scipy.ndimage": _same(_IMAGES, "imread"),
    "torch._six": {
        **_same("math", "inf nan"),
        **_same(_HERE, "PY3 int_classes string_classes"),
        "container_abcs": "collections:abc",
    },
    "torchvision.models.utils": _same("torch.hub", "load_state_dict_from_url"),
    "torchvision.ops": {"_new_empty_tensor": "torch:Tensor.new_empty"},
    "torchvision.ops.misc": {"_NewEmptyTensorOp": f"{_HERE}:NewEmptyTensor", "_output_size": f"{_HERE}:output_size"},
    "torchvision.transforms": {
        "RandomSizedCrop": "torchvision.transforms:RandomResizedCrop",
        "Scale": "torchvision.transforms:Resize",
    },
    "torchvision.transforms.functional_tensor": _same("torchvision.transforms.functional", "rgb_to_grayscale"),
}
# These modules are themselves gone, or soon will be.
_GONE = ("scipy.misc", "torch._six", "torchvision.models.utils", "torchvision.transforms.functional_tensor")

PY3, int_classes, string_classes = True, int, (str, bytes)


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


class NewEmptyTensor:
    @staticmethod
    def apply(x: Any, new_shape: Any) -> Any:
        return x.new_empty(new_shape)


def getargspec(func: Any) -> ArgSpec:
    """It passes over keyword-only arguments, which the original refused, since torch's classes have gained some."""
    return ArgSpec(*inspect.getfullargspec(func)[:4])


def gcd(a: Any, b: Any) -> Any:
    """Unlike `math.gcd`, it takes floats, and has the sign of `b`."""
    return gcd(b, a % b) if b else a


def find_loader(fullname: str) -> Any:
    return getattr(importlib.util.find_spec(fullname), "loader", None)


def asscalar(a: Any) -> Any:
    return a.item()


def output_size(dim: int, input: Any, size: Any, scale_factor: Any) -> Any:
    if size is not None:
        return size
    factors = scale_factor if isinstance(scale_factor, (tuple, list)) else [scale_factor] * dim
    return [math.floor(side * factor) for side, factor in zip(input.shape[2:], factors)]


def _is_current(caller: dict[str, Any]) -> bool:
    """Whether it only looks for an old name, to learn which version it runs on."""
    package = str(caller.get("__name__")).partition(".")[0]
    return not is_script(caller) or package in ("numpy", "scipy", "PIL", "importlib")


def _restore(module: ModuleType) -> None:
    names, theirs = _REMOVED[module.__name__], vars(module).get("__getattr__")

    def find(name: str) -> Any:
        if name in names and not _is_current(sys._getframe(1).f_globals):
            home, _, path = names[name].partition(":")
            found = functools.reduce(getattr, path.split("."), importlib.import_module(home))
            # Each of a loader's workers would say it again.
            if not multiprocessing.current_process().daemon:
                say_once(f"{module.__name__}.{name} no longer exists, so the launcher supplies it")
            return found
        if theirs is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return theirs(name)

    vars(module)["__getattr__"] = find


class _EmptyModules:
    """The last finder, so it is asked only for what is missing."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        loader: Any = _EmptyModules()
        return ModuleSpec(name, loader) if name in _GONE else None

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        pass


def restore_names() -> None:
    sys.meta_path.append(_EmptyModules())
    if hasattr(inspect, "getargspec"):
        vars(inspect)["getargspec"] = getargspec
    warnings.filterwarnings("ignore", r"scipy\.misc is deprecated")
    for name in _REMOVED:
        after_import(name, _restore)
