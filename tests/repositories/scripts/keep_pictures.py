"""Runs a script so that its pictures can be compared. What OpenCV would show goes to `shown.png`, and what Pillow saves is
stored without loss, since JPEG magnifies a difference of rounding.

Usage: python -m anywarp.launch keep_pictures.py SCRIPT [ARGUMENT...]
"""

import os
import runpy
import sys

import cv2
from PIL import Image

cv2.imshow = lambda _, picture: cv2.imwrite("shown.png", picture)
cv2.waitKey = lambda *_: -1
save = Image.Image.save
Image.Image.save = lambda picture, path: save(picture, path, "PNG")
del sys.argv[0]
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
