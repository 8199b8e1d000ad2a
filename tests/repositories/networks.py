"""Well-known networks with random weights, from unedited checkouts and packages.

Each function gives the network, and a function that calls it on the data of one step. For training, that gives a loss.
"""

import importlib
import os
import sys
from argparse import Namespace

import torch
import torchvision
from torch.nn import functional


def checkout(folder, module):
    sys.path.insert(0, os.path.join(os.environ["CHECKOUTS"], folder))
    return importlib.import_module(module)


def pictures(*shape):
    """Smooth ones, in which a warp has something to find."""
    coarse = torch.rand(shape).flatten(0, -3)[None, :, ::8, ::8]
    return functional.interpolate(coarse, shape[-2:], mode="bilinear").view(shape)


def rrsgan():
    def loss(net):
        sharp, reference = pictures(2, 1, 3, 32, 32)
        return functional.l1_loss(net(functional.avg_pool2d(sharp, 4), sharp, reference, reference), sharp)

    return checkout("RRSGAN/codes", "models.archs.RRSNet_arch").RRSNet(), loss


def pix2pixhd_generator():
    def loss(net):
        labels = pictures(1, 3, 64, 128)
        return functional.mse_loss(net(labels), labels.flip(1) * 2 - 1)

    return checkout("pix2pixHD", "models.networks").define_G(3, 3, 64, "global", 4, 9), loss


def pix2pixhd_discriminator():
    def loss(net):
        real, fake = net(pictures(1, 6, 64, 128)), net(torch.rand(1, 6, 64, 128))
        return sum((a[-1] - 1).square().mean() + b[-1].square().mean() for a, b in zip(real, fake, strict=True))

    return checkout("pix2pixHD", "models.networks").define_D(6, 64, 3, num_D=2, getIntermFeat=True), loss


def flownet2c():
    def loss(net):
        first = 255 * pictures(2, 3, 128, 128)
        flows = net(torch.stack([first, first.roll(4, 3)], 2))
        return sum((flow - torch.tensor([0.2, 0]).view(2, 1, 1)).norm(dim=1).mean() for flow in flows)

    return checkout("", "flownet2-pytorch.models").FlowNet2C(Namespace(rgb_max=255.0, fp16=False)), loss


def dcn_faster_rcnn():
    def loss(net):
        meta = {"img_shape": (128, 160, 3), "pad_shape": (128, 160, 3), "scale_factor": 1.0}
        boxes = torch.tensor([[10.0, 20, 90, 100], [60, 8, 150, 70]])
        found = net(pictures(1, 3, 128, 160), [meta], gt_bboxes=[boxes], gt_labels=[torch.tensor([3, 7])])
        return sum(sum(each) if isinstance(each, list) else each for name, each in found.items() if "loss" in name)

    file = os.path.join(os.environ["CHECKOUTS"], "DetectoRS/configs/dcn/faster_rcnn_mdconv_c3-c5_r50_fpn_1x.py")
    config = checkout("mmcv-0.4.4", "mmcv").Config.fromfile(file)
    config.model.pretrained, config.train_cfg.rcnn.sampler.num = None, 64
    return checkout("DetectoRS", "mmdet.models").build_detector(config.model, config.train_cfg, config.test_cfg), loss


def inception_v3():
    def loss(net):
        labels = torch.tensor([1, 2])
        return sum(functional.cross_entropy(each, labels) for each in net(pictures(2, 3, 299, 299)))

    return torchvision.models.inception_v3(init_weights=False, num_classes=10), loss


def mask_rcnn():
    sizes = {"min_size": 256, "max_size": 320, "rpn_post_nms_top_n_test": 100, "box_detections_per_img": 10}
    net = torchvision.models.detection.maskrcnn_resnet50_fpn(weights_backbone=None, box_score_thresh=0.0, **sizes)
    return net, lambda net: net([pictures(3, 256, 320)])[0]["scores"]


def rt_detr():
    import transformers

    net = transformers.RTDetrForObjectDetection(transformers.RTDetrConfig())
    return net, lambda net: net(pictures(1, 3, 320, 320)).encoder_last_hidden_state[0]


def mask2former():
    import transformers

    net = transformers.Mask2FormerForUniversalSegmentation(transformers.Mask2FormerConfig())
    return net, lambda net: net(pictures(1, 3, 256, 256)).masks_queries_logits


def grounding_dino():
    import transformers

    def call(net):
        words = torch.tensor([[101, 1037, 4937, 1012, 1037, 3899, 1012, 102]])
        return net(pictures(1, 3, 256, 256), words).encoder_last_hidden_state_vision

    return transformers.GroundingDinoForObjectDetection(transformers.GroundingDinoConfig()), call


def propainter():
    def call(net):
        masks = (pictures(1, 4, 1, 120, 216) > 0.6).float()
        return net(pictures(1, 4, 3, 120, 216), 4 * pictures(2, 1, 2, 2, 120, 216), masks, masks, 3)

    return checkout("ProPainter", "model.propainter").InpaintGenerator(), call


def neuflow_v2():
    net = checkout("NeuFlow_v2", "NeuFlow.neuflow").NeuFlow()
    net.init_bhwd(1, 192, 256, "cuda", amp=False)
    return net, lambda net: net(255 * pictures(1, 3, 192, 256), 255 * pictures(1, 3, 192, 256))[-1]


def pwcnet():
    net = checkout("ptlflow", "ptlflow").get_model("pwcnet")
    return net, lambda net: net({"images": pictures(1, 2, 3, 192, 256)})["flows"]


TRAINED = [rrsgan, pix2pixhd_generator, pix2pixhd_discriminator, flownet2c, dcn_faster_rcnn, inception_v3]
INFERRED = [mask_rcnn, rt_detr, mask2former, grounding_dino, propainter, neuflow_v2, pwcnet]
