"""detectron2 takes its compiled COCO evaluation if `_C` imports, so that has to be pycocotools' plain one instead."""

from __future__ import annotations

import importlib


class FastEvaluation:
    COCOeval_opt = importlib.import_module("pycocotools.cocoeval").COCOeval
