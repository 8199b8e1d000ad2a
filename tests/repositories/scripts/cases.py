"""For each repository, one function makes its files and trains if it can, and another returns what its inference wrote."""

import re

import numpy

import anywarp


def take_flow(place, name, height, width):
    flow = anywarp.read_flow(place.path(name))
    place.path(name).unlink()
    assert flow.shape == (height, width, 2), flow.shape
    return flow


def check_losses(output, name):
    losses = [float(each) for each in re.findall(rf"\b{name}: ([-+.\w]+)", output)]
    assert len(set(losses)) > 1 and numpy.isfinite(losses).all(), f"{name} went {losses}"


def flownet2_options(place):
    sets = [f"--{use}_dataset_root={place.folder / 'sintel'}" for use in ("training", "validation", "inference")]
    return ["--model=FlowNet2", "--number_workers=1", "--crop_size", 64, 64, f"--save={place.folder / 'work'}", *sets]


def train_flownet2(place):
    for kind in ("clean", "final"):
        place.make_frames(f"sintel/{kind}/scene/frame_%04d.png", 3, 64, 128)
    for index in range(2):
        header = b"PIEH" + numpy.array([128, 64], "<i4").tobytes()
        flow = numpy.tile(numpy.array([1, 0], "<f4"), 64 * 128)
        place.path(f"sintel/flow/scene/frame_{index:04}.flo").write_bytes(header + flow.tobytes())
    options = ["--total_epochs=1", "--batch_size=1", "--optimizer_lr=1e-5"]
    check_losses(place.launch("main.py", *flownet2_options(place), *options), "EPE")


def infer_flownet2(place):
    checkpoint = place.path("work/FlowNet2_train-checkpoint.pth.tar")
    place.launch("main.py", *flownet2_options(place), "--inference", "--save_flow", "--resume", checkpoint)
    return take_flow(place, "work/inference/run.epoch-0-flow-field/000001.flo", 64, 128)


GAN = ["--name=tiny", "--dataroot=data", "--label_nc=35", "--loadSize=64", "--ngf=8"]
EPOCH = ["--niter=1", "--niter_decay=0", "--ndf=8", "--print_freq=1", "--display_freq=1", "--save_epoch_freq=1"]
PIX2PIX = [*GAN, "--n_blocks_global=1", "--n_downsample_global=2"]
VID2VID = [*GAN, "--use_instance", "--fg", "--n_blocks=2", "--n_downsample_G=2"]


def train_pix2pixhd(place):
    for phase in ("train", "test"):
        for kind, labels in [("label", 35), ("inst", 5), ("img", 0)]:
            place.make_frames(f"data/{phase}_{kind}/%d.png", 3, 64, 64, labels)
    check_losses(place.launch("train.py", *PIX2PIX, *EPOCH, "--no_vgg_loss"), "G_GAN_Feat")


def infer_pix2pixhd(place):
    place.launch("test.py", *PIX2PIX, through="keep_pictures.py")
    return place.take_picture("results/tiny/test_latest/images/*_synthesized_image.jpg")


def train_vid2vid(place):
    for phase in ("train", "test"):
        for kind, labels in [("A", 35), ("inst", 5), ("B", 0)]:
            for sequence in "ab":
                place.make_frames(f"data/{phase}_{kind}/{sequence}/%d.png", 6, 64, 64, labels)
    place.make_weights("vid2vids_flownet2", "models/flownet2_pytorch/FlowNet2_checkpoint.pth.tar")
    options = ["--no_vgg", "--num_D=1", "--n_frames_total=4", "--n_scales_temporal=1"]
    output = place.launch("train.py", *VID2VID, *EPOCH, *options)
    assert "vid2vid's warp" in output and "without align_corners" not in output
    check_losses(output, "G_GAN_Feat")


def infer_vid2vid(place):
    place.launch("test.py", *VID2VID, "--use_real_img", "--how_many=3", through="keep_pictures.py")
    return place.take_picture("results/tiny/test_latest/a/fake_B_*")


def prepare_centernet(place):
    place.make_frames("%d.png", 1, 96, 128)
    place.make_weights("dla34", "hub/checkpoints/dla34-ba72cf86.pth")
    place.make_weights("centernet", "ctdet.pth")


def infer_centernet(place):
    options = ["ctdet", "--demo=0.png", "--load_model=ctdet.pth", "--input_res=128"]
    assert "No param" not in place.launch("src/demo.py", *options, through="keep_pictures.py")
    picture = place.take_picture("shown.png")
    assert (picture != place.take_picture("0.png")).any(), "no box was drawn"
    prepare_centernet(place)
    return picture


def prepare_pwc_net(place):
    place.make_frames("%d.png", 2, 128, 192)
    place.make_weights("pwc_net", "pwc_net.pth.tar")


def infer_pwc_net(place):
    output = place.launch("PyTorch/script_pwc.py", "0.png", "1.png", "out.flo")
    assert "PWC-Net's warp" in output and "without align_corners" not in output
    return take_flow(place, "out.flo", 128, 192)


def prepare_run(weights, height, width):
    def prepare(place):
        # The script looks for this in the current folder.
        if not place.path("correlation").exists():
            place.path("correlation").symlink_to(place.checkout / "correlation")
        place.make_frames("%d.png", 2, height, width)
        place.make_weights("run_network", f"hub/checkpoints/{weights}")

    return prepare


def infer_pytorch_pwc(place):
    place.launch("run.py", "--one=0.png", "--two=1.png", "--out=out.flo")
    return take_flow(place, "out.flo", 436, 1024)


def infer_softsplat(place):
    place.launch("run.py", "--one=0.png", "--two=1.png", "--out=out.png")
    return place.take_picture("out.png")


CASES = {
    "flownet2-pytorch": (train_flownet2, infer_flownet2),
    "pix2pixHD": (train_pix2pixhd, infer_pix2pixhd),
    "vid2vid": (train_vid2vid, infer_vid2vid),
    "CenterNet": (prepare_centernet, infer_centernet),
    "PWC-Net": (prepare_pwc_net, infer_pwc_net),
    # Its script takes no other size.
    "pytorch-pwc": (prepare_run("pwc-default", 436, 1024), infer_pytorch_pwc),
    "softmax-splatting": (prepare_run("softsplat-lf", 128, 128), infer_softsplat),
}
