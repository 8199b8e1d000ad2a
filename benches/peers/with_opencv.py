"""OpenCV's formulations. It gets its own pixel formats and its positions for free."""

from functools import partial

import cv2
import numpy

from problem import Array, Formulations, Problem


def interleaved(image: Array) -> Array:
    return numpy.ascontiguousarray(image[0].transpose(1, 2, 0))


def eight_bit(frame: Array) -> Array:
    return interleaved(frame).round().astype(numpy.uint8)


def resample(problem: Problem) -> Formulations:
    image, (x, y) = problem.inputs[0], numpy.ascontiguousarray(problem.positions())
    remap = partial(cv2.remap, map1=x, map2=y, interpolation=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def by_planes() -> Array:
        output = numpy.empty_like(image)
        for source, target in zip(image[0], output[0], strict=True):
            remap(source, dst=target)
        return output

    pixels = interleaved(image)
    yield "`remap`, by planes", by_planes
    yield "`remap`, channels last in and out", lambda: remap(pixels).transpose(2, 0, 1)[None]


def dis(problem: Problem) -> Formulations:
    first, second = (cv2.cvtColor(eight_bit(frame), cv2.COLOR_RGB2GRAY) for frame in problem.inputs)
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    yield "DIS, medium, full resolution", partial(estimator.calc, first, second, None)
