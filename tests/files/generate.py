"""Rewrites the fixtures beside this script, with encoders that share no code with our readers.

Needs: pip install pillow numpy opencv-python-headless tifffile imagecodecs
       apt install imagemagick libtiff-tools libjpeg-turbo-progs

A picture is named SCENE.FORM.EXTENSION, and `src/io/picture/tests.rs` has the same formula for each
scene. A form that starts with "lossy" is compared loosely.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

HERE = Path(__file__).resolve().parent
PICTURES, REFUSED, FLOW = (HERE / name for name in ("pictures", "refused", "flow"))
for folder in (PICTURES, REFUSED, FLOW):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
scratch = tempfile.TemporaryDirectory()
CLEAN = Path(scratch.name)

# Odd sides, just over one tile or JPEG block, so that every kind of padding occurs.
y, x = np.mgrid[:17, :19]
index = (x // 2 + 3 * y) % 16
SCENES = {
    "rgb": np.dstack([60 + 6 * x, 50 + 7 * y, 220 - 3 * x - 4 * y]).astype("u1"),
    "few": np.dstack([17 * index, 255 - 17 * index, 85 * (index % 4)]).astype("u1"),
    "grey": (3 + 9 * x + 5 * y).astype("u1"),
    "grey4": (17 * index).astype("u1"),
    "grey2": (85 * (index % 4)).astype("u1"),
    "grey1": (255 * (index % 3 == 0)).astype("u1"),
    "rgb16": np.dstack([1000 + 3001 * x, 77 + 3999 * y, 65535 - 1234 * x - 999 * y]).astype("u2"),
    "grey16": (1000 + 3001 * x + 13 * y).astype("u2"),
}
RGB, GREY = SCENES["rgb"], SCENES["grey"]
ALPHA = (255 - 5 * x).astype("u1")
for scene, pixels in SCENES.items():
    cv2.imwrite(str(CLEAN / f"{scene}.pnm"), pixels[..., ::-1] if pixels.ndim == 3 else pixels)


def pillow(name, mode=None, pixels=None, folder=PICTURES, **options):
    picture = Image.fromarray(SCENES[name.split(".")[0]] if pixels is None else pixels)
    picture = picture.quantize(16) if mode == "P" else picture.convert(mode or picture.mode)
    picture.save(folder / name, **options)


def run(*command):
    subprocess.run([str(word) for word in command], check=True)


def magick(name, options="", prefix="", folder=PICTURES):
    source = CLEAN / f"{name.split('.')[0]}.pnm"
    run("convert-im6", source, "-strip", *options.split(), f"{prefix}{folder / name}")


def cjpeg(name, options, folder=PICTURES):
    run("cjpeg", "-quality", "95", *options.split(), "-outfile", folder / name, CLEAN / "rgb.pnm")


def tiff(name, pixels, photometric="rgb", folder=PICTURES, **options):
    options.setdefault("compression", "zlib")
    tifffile.imwrite(folder / name, pixels, photometric=photometric, metadata=None, **options)


def exif(orientation):
    tags = Image.Exif()
    tags[0x112] = orientation
    return tags


# PNG
pillow("rgb.plain.png")
pillow("rgb.alpha.png", pixels=np.dstack([RGB, ALPHA]))
pillow("grey.alpha.png", pixels=np.dstack([GREY, ALPHA]))
pillow("few.palette-trns.png", "P", transparency=3)
pillow("grey1.plain.png", "1")
pillow("grey16.plain.png")
magick("grey2.plain.png", "-depth 2")
magick("grey4.interlaced.png", "-depth 4 -interlace PNG")
magick("rgb.interlaced-16-bit.png", "-interlace PNG", "PNG48:")
cv2.imwrite(str(PICTURES / "rgb16.opencv.png"), SCENES["rgb16"][..., ::-1])

# JPEG
pillow("rgb.lossy-420.jpg", quality=95)
pillow("rgb.lossy-progressive.jpg", quality=95, progressive=True)
pillow("rgb.lossy-cmyk.jpg", "CMYK", quality=95)
pillow("grey.lossy.jpg", quality=95)
magick("rgb.lossy-ycck.jpg", "-colorspace CMYK -quality 95")
magick("rgb.lossy-ycck-progressive.jpg", "-colorspace CMYK -quality 95 -interlace JPEG -sampling-factor 2x2")
cjpeg("rgb.lossy-rgb.jpg", "-rgb -optimize")
cjpeg("rgb.lossy-422-restarts.jpg", "-sample 2x1 -restart 1B -optimize")
cjpeg("rgb.lossy-411.jpg", "-sample 4x1 -optimize")
cjpeg("rgb.arithmetic.jpg", "-arithmetic", REFUSED)

# PNM
pillow("rgb.binary.ppm")
pillow("grey1.binary.pbm", "1")
pillow("grey16.binary.pgm")
magick("grey1.ascii.pbm", "-compress none")
magick("few.ascii.ppm", "-compress none -set comment hello")
magick("grey4.maxval-15.pgm", "-depth 4")

# BMP
pillow("rgb.plain.bmp")
pillow("few.palette.bmp", "P")
pillow("grey1.plain.bmp", "1")
magick("rgb.v5-alpha.bmp", "-alpha set")
magick("few.rle.bmp", "-type Palette -compress RLE", "BMP3:")
magick("few.os2.bmp", "-type Palette", "BMP2:")
flipped = bytearray(cv2.imencode(".bmp", RGB[::-1, :, ::-1])[1])
flipped[22:26] = (-17).to_bytes(4, "little", signed=True)
(PICTURES / "rgb.top-down.bmp").write_bytes(flipped)

# TIFF
pillow("rgb.plain.tif")
pillow("grey.packbits.tif", compression="packbits")
pillow("few.palette.tif", "P", compression="tiff_lzw")
pillow("grey1.group4.tif", "1", compression="group4")
pillow("grey.alpha.tif", pixels=np.dstack([GREY, ALPHA]), compression="tiff_adobe_deflate")
pillow("grey.float-to-255.tif", "F", compression="tiff_adobe_deflate")
pillow("rgb.lossy-jpeg-rgb.tif", compression="jpeg", quality=95)
pillow("rgb.lossy-ycbcr.tif", "YCbCr", compression="tiff_lzw")
cv2.imwrite(str(PICTURES / "rgb16.opencv-lzw.tif"), SCENES["rgb16"][..., ::-1])
magick("few.palette-4-bit.tif", "-type Palette")
magick("rgb.lossy-cmyk.tif", "-colorspace CMYK -compress zip")
magick("grey1.group4-reversed-bits.tif", "-compress Group4 -define tiff:fill-order=lsb")
magick("grey2.strips.tif", "-depth 2 -define tiff:rows-per-strip=5")
run("tiffcp", "-c", "jpeg:95", "-r", "16", PICTURES / "rgb.plain.tif", PICTURES / "rgb.lossy-jpeg-ycbcr.tif")
tiff("grey.lossy-jpeg-tiles.tif", GREY, "minisblack", compression="jpeg", compressionargs={"level": 98}, tile=(16, 16))
tiff("grey.lzw-tiles.tif", SCENES["grey"], "minisblack", compression="lzw", predictor=True, tile=(16, 16))
tiff("rgb.lzw-tiles.tif", RGB, compression="lzw", predictor=True, tile=(16, 16))
tiff("rgb.planar-strips.tif", RGB.transpose(2, 0, 1), planarconfig="separate", rowsperstrip=5)
tiff("rgb.planar-tiles.tif", RGB.transpose(2, 0, 1), planarconfig="separate", tile=(16, 16))
tiff("rgb16.bigtiff-big-endian.tif", SCENES["rgb16"], bigtiff=True, byteorder=">", predictor=True)
tiff("rgb.spare-band.tif", np.dstack([RGB, ALPHA]), extrasamples=["unspecified"], predictor=True)
dimmed = np.dstack([RGB * (ALPHA[..., None] / 255), ALPHA]).round().astype("u1")
tiff("rgb.lossy-premultiplied.tif", dimmed, extrasamples=["assocalpha"], predictor=True)
tiff("rgb.float32-tiles.tif", (RGB / 255).astype("f4"), predictor=True, tile=(16, 16))
tiff("grey.float64.tif", GREY / 255, "minisblack")
tiff("grey.lossy-float16.tif", (GREY / 255).astype("f2"), "minisblack")
tiff("grey.white-is-zero.tif", 255 - GREY, "miniswhite")
tiff("grey1.white-is-zero.tif", SCENES["grey1"] == 0, "miniswhite")
tiff("grey.signed.tif", GREY.astype("i2"), "minisblack", REFUSED)
pillow("grey1.group3.tif", "1", folder=REFUSED, compression="group3")
magick("rgb.lab.tif", "-colorspace Lab -compress zip", folder=REFUSED)

# WebP
pillow("rgb.lossless.webp", lossless=True)
pillow("rgb.lossless-alpha.webp", pixels=np.dstack([RGB, ALPHA]), lossless=True)
pillow("rgb.lossy.webp", quality=95)
pillow("rgb.lossy-alpha.webp", pixels=np.dstack([RGB, ALPHA]), quality=95)
pillow("rgb.animated.webp", lossless=True, save_all=True, append_images=[Image.fromarray(255 - RGB)])

# Orientation: each is stored so that its code turns it upright.
STORED = {1: RGB, 2: RGB[:, ::-1], 3: RGB[::-1, ::-1], 4: RGB[::-1], 5: RGB.swapaxes(0, 1)}
STORED |= {6: np.rot90(RGB), 7: RGB[::-1, ::-1].swapaxes(0, 1), 8: np.rot90(RGB, -1)}
for code, pixels in STORED.items():
    pillow(f"rgb.lossy-exif-{code}.jpg", pixels=pixels, exif=exif(code), quality=95, optimize=True)
pillow("rgb.exif-5.png", pixels=STORED[5], exif=exif(5))
pillow("rgb.exif-8.webp", pixels=STORED[8], exif=exif(8), lossless=True)
tiff("rgb.exif-7.tif", STORED[7], predictor=True, extratags=[(0x112, "H", 1, 7)])
late = (PICTURES / "rgb.exif-5.png").read_bytes()
start, end = late.index(b"eXIf") - 4, late.index(b"IDAT") - 4
(PICTURES / "rgb.exif-after-pixels.png").write_bytes(late[:start] + late[end:-12] + late[start:end] + late[-12:])

# Flow: 3x2, with the last pixel unknown. `tests/files.rs` has the same values.
flow = np.arange(12, dtype="f4").reshape(2, 3, 2) * 1.25 - 4
flow[1, 2] = 1e10
cv2.writeOpticalFlow(str(FLOW / "opencv.flo"), flow)
padded = np.dstack([flow, np.zeros((2, 3), "f4")])
cv2.imwrite(str(FLOW / "opencv.pfm"), padded[..., ::-1])
(FLOW / "big-endian.pfm").write_bytes(b"PF\n3 2\n1.0\n" + padded[::-1].astype(">f4").tobytes())
kitti = np.dstack([flow * 64 + 32768, np.ones((2, 3))])
kitti[1, 2] = 0
cv2.imwrite(str(FLOW / "kitti.png"), kitti.astype("u2")[..., ::-1])
np.save(FLOW / "f4.npy", flow)
np.save(FLOW / "f2.npy", np.where(flow > 1e9, np.nan, flow).astype("f2"))
np.save(FLOW / "f8-big-endian.npy", flow.astype(">f8"))
np.save(FLOW / "fortran.npy", np.asfortranarray(flow))
np.save(REFUSED / "integers.npy", np.zeros((2, 3, 2), "i2"))
