"""usage: python run.py CHECKOUTS [NAME...]

Runs, through the launcher, the test scripts of the repositories whose extensions anywarp replaces, and the checks beside
this file. A NAME picks those whose label has it.

CHECKOUTS is a folder with clones of BasicSR, CenterNet, DCNv2, DCNv4, Deformable-DETR, DetectoRS, detectron2, GroundingDINO,
InternImage, mmagic, mmcv, mmflow, PWC-Net, Pytorch-Correlation-extension, RAFT-Stereo and stylegan2-pytorch, and with two
more versions of mmcv as mmcv-1.7.2 and mmcv-2.1.0. Nothing in them is built. This Python needs requirements.txt.
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
WRAPPERS = (
    "basicsr centernet dcnv2 dcnv4 detectors detectron2 groundingdino internimage mmcv pwcnet raft_stereo stylegan2"
)
MMCV_TESTS = (
    "bbox bias_act box_iou_rotated carafe correlation deform_conv deform_roi_pool focal_loss fused_bias_leakyrelu"
)
MMCV_TESTS += " modulated_deform_conv nms nms_rotated roi_pool upfirdn2d"


class Check(NamedTuple):
    folder: str
    words: list[str]
    # How many lines must say that something passed, for a script that only prints its verdicts.
    passes: int = 0
    # It is stopped after those, since the rest only takes times, or needs gigabytes for a Jacobian.
    is_cut: bool = False


def checks(checkouts: Path) -> list[Check]:
    pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
    return [
        Check("DCNv2", [str(HERE / "seeded.py"), "testcpu.py"], 3),
        Check("DCNv2", [str(HERE / "seeded.py"), "testcuda.py"], 3),
        Check("InternImage/classification/ops_dcnv3", ["test.py"], 44, is_cut=True),
        Check("Deformable-DETR/models/ops", ["test.py"], 6, is_cut=True),
        Check("Pytorch-Correlation-extension", ["grad_check.py", "cpu"], 1),
        Check("detectron2", [*pytest, "tests/layers/test_deformable.py"]),
        Check("mmcv", [*pytest, *(f"tests/test_ops/test_{name}.py" for name in MMCV_TESTS.split())]),
        *(Check(".", [str(HERE / "wrappers.py"), str(checkouts), name]) for name in WRAPPERS.split()),
        *(
            Check(".", [str(HERE / "openmmlab.py"), str(checkouts), name])
            for name in ("mmdetection", "mmflow", "mmagic")
        ),
    ]


def failure(check: Check, checkouts: Path) -> str | None:
    """What it printed, if it failed."""
    words, lines, passes = [sys.executable, "-u", "-m", "anywarp.launch", *check.words], [], 0
    with subprocess.Popen(
        words, cwd=checkouts / check.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or []:
            lines.append(line)
            passes += bool(re.search(r"^\* True|: +True$|passed$|^Ok$", line))
            if check.is_cut and passes == check.passes:
                process.terminate()
                break
    has_ended_well = process.returncode == 0 or check.is_cut
    has_passed = passes >= check.passes and not any(line.startswith("* False") for line in lines)
    return None if has_ended_well and has_passed else "".join(lines[-30:])


def main(checkouts: Path, names: list[str]) -> int:
    status = 0
    for check in checks(checkouts):
        label = f"{Path(check.words[0]).stem if check.folder == '.' else check.folder} {check.words[-1]}"
        if not names or any(name in label for name in names):
            printed = failure(check, checkouts)
            print(f"{label}: {'passed' if printed is None else 'FAILED'}\n{printed or ''}", end="", flush=True)
            status |= printed is not None
    return status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]) if sys.argv[1:] else __doc__)
