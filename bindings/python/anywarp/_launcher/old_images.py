"""The picture functions that SciPy had until 1.2, with their arguments' names. Like those, they need Pillow."""

from __future__ import annotations

import numbers
from typing import Any

import numpy
from numpy.typing import NDArray
from PIL import Image

_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "cubic": 3}


def bytescale(data: Any, cmin: Any = None, cmax: Any = None, high: int = 255, low: int = 0) -> Any:
    """Anything but bytes is stretched, by default from its own least value to its largest."""
    if data.dtype == numpy.uint8:
        return data
    least, most = (float(data.min() if cmin is None else cmin), float(data.max() if cmax is None else cmax))
    if most < least or not 0 <= low <= high <= 255:
        raise ValueError(f"cannot scale the range from {least} to {most} to bytes from {low} to {high}")
    stretched = (data - least) * ((high - low) / (most - least or 1)) + low
    return (stretched.clip(low, high) + 0.5).astype(numpy.uint8)


def fromimage(im: Any, flatten: bool = False, mode: str | None = None) -> NDArray[Any]:
    if mode is None and im.mode == "P":
        mode = "RGBA" if "transparency" in im.info else "RGB"
    im = im.convert(mode) if mode else im
    return numpy.array(im.convert("F") if flatten else im.convert("L") if im.mode == "1" else im)


def toimage(
    arr: Any,
    high: int = 255,
    low: int = 0,
    cmin: Any = None,
    cmax: Any = None,
    pal: Any = None,
    mode: str | None = None,
    channel_axis: int | None = None,
) -> Any:
    data = numpy.asarray(arr)
    if data.ndim == 2 and mode == "F":
        return Image.fromarray(data.astype(numpy.float32))
    if data.ndim == 3 and {3, 4} & set(data.shape):
        first = data.shape.index(3 if 3 in data.shape else 4)
        data = numpy.moveaxis(data, first if channel_axis is None else channel_axis, 2)
    modes = {(): ["L", "P"], (3,): ["RGB", "YCbCr"], (4,): ["RGBA", "CMYK"]}.get(data.shape[2:], [])
    if data.ndim < 2 or not modes or mode not in [None, *modes]:
        raise ValueError(f"cannot make a picture of mode {mode} from an array of shape {data.shape}")
    content = bytescale(data, cmin, cmax, high, low).tobytes()
    image = Image.frombytes(modes[0] if data.ndim == 2 else mode or modes[0], (data.shape[1], data.shape[0]), content)
    if data.ndim == 2 and (pal is not None or mode == "P"):
        image.putpalette(numpy.asarray(numpy.arange(256).repeat(3) if pal is None else pal, numpy.uint8).tobytes())
    return image


def imread(name: Any, flatten: bool = False, mode: str | None = None) -> NDArray[Any]:
    with Image.open(name) as image:
        return fromimage(image, flatten, mode)


def imsave(name: Any, arr: Any, format: str | None = None) -> None:
    toimage(arr, channel_axis=2).save(name, format)


def imresize(arr: Any, size: Any, interp: str = "bilinear", mode: str | None = None) -> NDArray[Any]:
    """`size` is a whole percentage, a fraction, or the height and the width."""
    image = toimage(arr, mode=mode)
    if isinstance(size, numbers.Real):
        factor = float(size) / (100 if isinstance(size, numbers.Integral) else 1)
        size = image.height * factor, image.width * factor
    return fromimage(image.resize((int(size[1]), int(size[0])), _FILTERS[interp]))


def imrotate(arr: Any, angle: float, interp: str = "bilinear") -> NDArray[Any]:
    return fromimage(toimage(arr).rotate(angle, _FILTERS[interp]))
