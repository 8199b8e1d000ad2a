"""Runs a script that shows a picture with OpenCV and waits for a key. The picture goes to `shown.png` instead.

Usage: python -m anywarp.launch without_screen.py SCRIPT [ARGUMENT...]
"""

import os
import runpy
import sys

import cv2

cv2.imshow = lambda _, picture: cv2.imwrite("shown.png", picture)
cv2.waitKey = lambda *_: -1
del sys.argv[0]
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
