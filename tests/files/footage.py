"""Rewrites the fixtures in `footage`, with the reference OpenEXR and HDF5 libraries and with Blender.

Needs: pip install numpy OpenEXR h5py
       apt install blender

Every file in `footage/frames` shows the picture of `pictures/rgb.plain.png` in linear light, or if its name starts with
"grey" that of `grey.plain.png`. Every file in `footage/flow` holds the field of the files in `flow`.
"""

import shutil
import subprocess
from pathlib import Path

import h5py
import Imath
import numpy as np
import OpenEXR as exr

HERE = Path(__file__).resolve().parent / "footage"
shutil.rmtree(HERE, ignore_errors=True)
for folder in ("frames", "flow", "refused"):
    (HERE / folder).mkdir(parents=True)


def linear(levels):
    value = levels / 255
    return np.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)


def window(left, top, right, bottom):
    return np.array([left, top], "i4"), np.array([right, bottom], "i4")


def part(channels, name="", kind="f2", **header):
    header = {"compression": exr.ZIP_COMPRESSION, "type": exr.scanlineimage, **header}
    stored = {
        key: np.ascontiguousarray(plane, "u4" if plane.dtype == "u4" else kind) for key, plane in channels.items()
    }
    return exr.Part(header, stored, name)


def write(name, *parts):
    exr.File(list(parts)).write(str(HERE / name))


def named(prefix, planes, names="RGB"):
    return {prefix + name: plane for name, plane in zip(names, planes, strict=True)}


y, x = np.mgrid[:17, :19]
LIGHT = linear(np.array([60 + 6 * x, 50 + 7 * y, 220 - 3 * x - 4 * y]))
GREY, ALPHA, OTHER = linear(3 + 9 * x + 5 * y), 1 - x / 32, np.full((3, 17, 19), 0.5)
RGB = named("", LIGHT)

for method in ("NO", "RLE", "ZIPS", "ZIP", "PIZ", "PXR24", "B44", "B44A", "DWAA", "DWAB"):
    lossy = "lossy-" if method[0] in "BD" else ""
    for kind in ("f2", "f4") if method in ("ZIP", "PIZ", "PXR24", "DWAA") else ("f2",):
        compression = getattr(exr, f"{method}_COMPRESSION")
        write(f"frames/rgb.{lossy}{method.lower()}-{kind}.exr", part(RGB, kind=kind, compression=compression))
tiles = exr.TileDescription()
tiles.xSize, tiles.ySize = 8, 16
write("frames/rgb.tiles.exr", part(RGB, type=exr.tiledimage, tiles=tiles))
write("frames/rgb.bottom-up.exr", part(RGB, lineOrder=exr.DECREASING_Y))
write("frames/rgb.alpha.exr", part({**RGB, "A": ALPHA}))
overscan = named("", np.pad(LIGHT, [(0, 0), (3, 1), (2, 4)], constant_values=9))
write("frames/rgb.overscan.exr", part(overscan, dataWindow=window(-2, -3, 22, 17), displayWindow=window(0, 0, 18, 16)))
write(
    "frames/rgb.moved.exr", part(RGB, dataWindow=window(100, -50, 118, -34), displayWindow=window(100, -50, 118, -34))
)
write("frames/rgb.nuke-layers.exr", part({**RGB, **named("diffuse.", OTHER, ["red", "green", "blue"]), "Z": GREY}))
write(
    "frames/rgb.nuke-parts.exr",
    part(named("", OTHER), "diffuse.main"),
    part(RGB, "rgba.main"),
    part({"Z": GREY}, "depth.main"),
)
write("frames/rgb.stereo.exr", part(RGB, "rgba.left", view="left"), part(named("", OTHER), "rgba.right", view="right"))
passes = {**named("View Layer.AO.", OTHER), **named("View Layer.Normal.", OTHER, "XYZ")}
write("frames/rgb.blender.exr", part({**passes, **named("View Layer.Combined.", LIGHT)}))
write("frames/rgb.blender-composite.exr", part({**named("A.Combined.", OTHER), **named("Composite.Combined.", LIGHT)}))
write("frames/grey.luminance.exr", part({"Y": GREY, "A": ALPHA, "Z": ALPHA}))
write("frames/grey.one-channel.exr", part({"V": GREY}))

write(
    "cropped.exr",
    part(named("", LIGHT[:, 4:9, 3:15]), dataWindow=window(3, 4, 14, 8), displayWindow=window(0, 0, 18, 16)),
)
# What `warp` must keep: highlights, negative light, alpha, depth with a sky, and objects' numbers.
depth = {"Z": np.where(x < 9, 1000.25 + x, np.inf), "id": np.where(x < 9, 0xFFC00001, 7).astype("u4")}
beauty = {**named("", 40 * LIGHT - 2), "A": ALPHA}
write("passes.exr", part(beauty, "rgba", pixelAspectRatio=2.0), part(depth, "data", kind="f4", pixelAspectRatio=2.0))

write("refused/two-view-layers.exr", part({**named("Back.Combined.", OTHER), **named("Front.Combined.", LIGHT)}))
write("refused/htj2k.exr", part(RGB, compression=exr.HTJ2K32_COMPRESSION))
write("refused/nan.exr", part(named("", LIGHT * np.nan)))
deep = np.empty((2, 2), object)
for at in np.ndindex(2, 2):
    deep[at] = np.ones(2, "f4")
exr.File({"compression": exr.ZIPS_COMPRESSION, "type": exr.deepscanline}, {"Z": deep}).write(
    str(HERE / "refused/deep.exr")
)
header, half = exr.Header(4, 4), Imath.PixelType(Imath.PixelType.HALF)
header["channels"] = {"Y": Imath.Channel(half), "RY": Imath.Channel(half, 2, 2), "BY": Imath.Channel(half, 2, 2)}
chroma = exr.OutputFile(str(HERE / "refused/chroma.exr"), header)
chroma.writePixels({"Y": bytes(32), "RY": bytes(8), "BY": bytes(8)})
chroma.close()

flow = (np.arange(12) * 1.25 - 4).reshape(2, 3, 2)
flow[1, 2] = np.nan
u, v = flow[..., 0], flow[..., 1]
write("flow/nuke.exr", part({"forward.u": u, "forward.v": -v, "backward.u": 2 * u, "backward.v": -2 * v}))
write("flow/nuke-parts.exr", part({"u": 2 * u, "v": -2 * v}, "backward.main"), part({"u": u, "v": -v}, "forward.main"))
write("flow/blender.exr", part(named("ViewLayer.Vector.", [2 * u, -2 * v, -u, v], "XYZW"), kind="f4"))
write("unnamed.exr", part(named("", [u, -v, 0 * u])))
for name, kind, options in [
    ("spring", "f2", {"compression": "gzip", "compression_opts": 5}),
    ("plain", "f4", {}),
    ("chunks", ">f8", {"chunks": (1, 2, 1), "compression": "gzip", "shuffle": True}),
]:
    with h5py.File(HERE / f"flow/{name}.flo5", "w") as file:
        file.create_dataset("flow", data=flow.astype(kind), **options)
with h5py.File(HERE / "refused/disparity.dsp5", "w") as file:
    file["disparity"] = u
np.save(HERE / "flow/channels-first.npy", flow.transpose(2, 0, 1).astype("f4"))
np.save(HERE / "flow/batch.npy", np.asfortranarray(flow.transpose(2, 0, 1)[None]))

# A glowing, patterned plane, which moves 1 px right and 2 px up into frame 2, and 3 px right and 1 px up out of it.
SCENE = f"""
import bpy
scene, cube, camera = bpy.context.scene, bpy.data.objects["Cube"], bpy.data.objects["Camera"]
scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 16, False
scene.render.resolution_x, scene.render.resolution_y = 48, 32
scene.view_layers[0].use_pass_vector, scene.view_layers[0].use_pass_z = True, False
camera.data.type, camera.data.ortho_scale, camera.location, camera.rotation_euler = "ORTHO", 48, (0, 0, 9), (0, 0, 0)
tree = bpy.data.materials["Material"].node_tree
cells, glow = tree.nodes.new("ShaderNodeTexVoronoi"), tree.nodes.new("ShaderNodeEmission")
cells.inputs["Scale"].default_value, glow.inputs["Strength"].default_value = 12, 30
tree.links.new(cells.outputs["Color"], glow.inputs["Color"])
tree.links.new(glow.outputs[0], tree.nodes["Material Output"].inputs["Surface"])
cube.scale = (40, 40, 1)
for frame, place in enumerate([(0, 0, 0), (1, 2, 0), (4, 3, 0)], 1):
    cube.location = place
    cube.keyframe_insert("location", frame=frame)
scene.frame_start, scene.frame_end, scene.render.filepath = 2, 3, {str(HERE / "blender.####")!r}
scene.render.use_stamp_filename = scene.render.use_stamp_date = scene.render.use_stamp_render_time = False
scene.render.image_settings.file_format, scene.render.image_settings.color_depth = "OPEN_EXR_MULTILAYER", "16"
bpy.ops.render.render(animation=True)
"""
subprocess.run(
    ["blender", "--background", "--factory-startup", "--python-expr", SCENE], check=True, capture_output=True
)
