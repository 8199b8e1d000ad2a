"""The drop-in functions of detectors: poolings, losses, upsampling and the suppression of boxes."""

import itertools
import math

import numpy
import pytest

import anywarp

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")

from dropins import reference, same, zeros

EMPTY = torch.empty(0)
ROIS = torch.tensor([[1, 2.2, 1.3, 12.4, 9.1], [0, -6.5, 4.2, 7.3, 22.4]])


def test_position_sensitive_pooling(module):
    x, offset, sizes = torch.randn(2, 16, 8, 9), torch.randn(2, 4, 2, 2), (0.5, 4, 2, 3, 2, 3, 0.2)
    options = {"output_size": 3, "spatial_scale": 0.5, "group_size": 2, "samples": 3, "gamma": 0.2}
    want, given, grads = reference(lambda v, o: anywarp.deform_psroi_pool(v, ROIS, offset=o, **options), x, offset)
    spare, compiled = torch.cat([offset, offset]), module("_ext")
    got, count = compiled.dcn_v2_psroi_pooling_forward(x, ROIS, spare, 0, *sizes)
    same(got, want)
    same(count > 0, anywarp.deform_psroi_pool(torch.ones_like(x), ROIS, offset=offset, **options) > 0)
    assert count.min() == 0 and count.max() == 9
    got = compiled.dcn_v2_psroi_pooling_backward(given, x, ROIS, spare, count, 0, *sizes)
    same(got, [grads[0], torch.cat([grads[1], 0 * offset])])
    same(module("dcn_v2").DCNv2Pooling(0.5, 3, 4, False, 2, 2, 3, 0.2)(x, ROIS, offset), want)

    plain, to_plain, (of_plain,) = reference(lambda v: anywarp.deform_psroi_pool(v, ROIS, **options), x)
    for name, stem in [("old.dcn.deform_pool_cuda", "deform"), ("DCNv2._ext.dcn_v2", "dcn_v2")]:
        forward, backward = (
            getattr(module(name), f"{stem}_psroi_pooling_cuda_{way}") for way in ("forward", "backward")
        )
        out, count, *got = zeros(want, want, x, offset)
        forward(x, ROIS, offset, out, count, 0, *sizes)
        backward(given, x, ROIS, offset, count, *got, 0, *sizes)
        same([out, got], [want, grads])
        forward(x, ROIS, EMPTY, out, count, 1, *sizes)
        backward(to_plain, x, ROIS, EMPTY, count, got[0], EMPTY, 1, *sizes)
        same([out, got[0]], [plain, of_plain])

    layer = module("dcn_v2").DCNPooling(0.5, 3, 16, False, trans_std=0.1, deform_fc_dim=5)
    assert list(layer.state_dict()) == [
        f"offset_mask_fc.{at}.{kind}" for at in (0, 2, 4) for kind in ("weight", "bias")
    ]
    same(2 * layer(x, ROIS), module("dcn_v2").dcn_v2_pooling(x, ROIS, EMPTY, 0.5, 3, 16, True))
    for wrong, words in [((0.5, 5, 2, 3, 2, 3, 0.2), "output_dim=5"), ((0.5, 4, 2, 3, 3, 3, 0.2), "part_size=3")]:
        with pytest.raises(ValueError, match=words):
            compiled.dcn_v2_psroi_pooling_forward(x, ROIS, offset, 0, *wrong)


def test_mmcvs_deformable_pooling(module):
    x, offset, mmcv = torch.randn(2, 3, 8, 9), torch.randn(2, 2, 3, 2), module("mmcv._ext")
    sizes = {"spatial_scale": 0.5, "sampling_ratio": 2, "gamma": 0.2}
    want, given, grads = reference(
        lambda v, o: anywarp.deform_roi_pool(v, ROIS, offset=o, output_size=(3, 2), **sizes), x, offset
    )
    out, *got = zeros(want, x, offset)
    mmcv.deform_roi_pool_forward(x, ROIS, offset, out, pooled_height=3, pooled_width=2, **sizes)
    mmcv.deform_roi_pool_backward(given, x, ROIS, offset, *got, pooled_height=3, pooled_width=2, **sizes)
    same([out, got], [want, grads])
    want, given, grads = reference(lambda v: torchvision.ops.roi_align(v, ROIS, (3, 2), 0.5, 2, True), x)
    mmcv.deform_roi_pool_forward(x, ROIS, EMPTY, out, 3, 2, **sizes)
    mmcv.deform_roi_pool_backward(given, x, ROIS, EMPTY, got[0], EMPTY, 3, 2, **sizes)
    same([out, got[:1]], [want, grads])


def test_max_pooling(module):
    x, mmcv, old = torch.randn(2, 3, 8, 9), module("mmcv._ext"), module("old.roi_pool.roi_pool_cuda")
    # On whole pixels it is torchvision's.
    rois = torch.tensor([[1.0, 1, 2, 7, 6], [0, -4, 3, 2, 12], [1, 4, 4, 4, 4], [0, 20, 20, 25, 25]])
    want, given, grads = reference(lambda v: torchvision.ops.roi_pool(v, rois, (4, 2)), x)
    out, argmax, got = zeros(want, want.int(), x)
    mmcv.roi_pool_forward(x, rois, out, argmax, pooled_height=4, pooled_width=2, spatial_scale=1.0)
    old.backward(given, rois, argmax, 1.0, got)
    same([out, [got]], [want, grads])

    out, argmax = zeros(x[:, :, :1, :1], x[:, :, :1, :1].int())
    old.forward(x, torch.tensor([[1, 3.8, 1.0, 7.2, 4.0], [0, 5.5, 5.5, 4.5, 9.0]]), 1, 1, 0.5, out, argmax)
    same(out[..., 0, 0], torch.stack([x[1, :, :3, 1:5].amax((1, 2)), torch.zeros(3)]))
    mmcv.roi_pool_forward(x, rois[:0], out[:0], argmax[:0], 1, 1, 1.0)
    with pytest.raises(ValueError, match="one of 2 images"):
        mmcv.roi_pool_forward(x, rois + 1, out, argmax, 1, 1, 1.0)


@pytest.mark.parametrize("gamma", [0.0, 2.0])
def test_focal_losses(module, gamma):
    x, mmcv = torch.randn(6, 4).double() * 3, module("mmcv._ext")
    x[0, :2] = torch.tensor([-30, 30])
    for target, weight in [(torch.tensor([0, 4, 2, 3, 1, 4]), EMPTY), (torch.arange(6) % 4, torch.rand(4).double())]:
        factor = weight[target, None] if len(weight) else 1
        hot = torch.nn.functional.one_hot(target, 5)[:, :4].double()
        want, given, grads = reference(lambda v, hot=hot: torchvision.ops.sigmoid_focal_loss(v, hot, 0.3, gamma), x)
        out, got = zeros(x, x)
        mmcv.sigmoid_focal_loss_forward(x, target, weight, out, gamma=gamma, alpha=0.3)
        mmcv.sigmoid_focal_loss_backward(x, target, weight, got, gamma=gamma, alpha=0.3)
        torch.testing.assert_close([out, got * given], [want * factor, grads[0] * factor])

    # mmdetection 1.x counts classes from 1, and leaves out a negative target.
    old, shifted = module("old.sigmoid_focal_loss.sigmoid_focal_loss_cuda"), torch.cat([target[:5] + 1, -target[5:]])
    want[5], grads[0][5] = 0, 0
    same([old.forward(x, shifted, 4, gamma, 0.3), old.backward(x, shifted, given, 4, gamma, 0.3)], [want, grads[0]])

    def softmax_loss(logits):
        log = logits.log_softmax(1).gather(1, target[:, None])[:, 0]
        return -0.3 * weight[target] * (1 - log.exp()) ** gamma * log

    want, given, grads = reference(softmax_loss, x)
    out, got = zeros(want, x)
    mmcv.softmax_focal_loss_forward(x.softmax(1), target, weight, out, gamma=gamma, alpha=0.3)
    mmcv.softmax_focal_loss_backward(x.softmax(1), target, weight, EMPTY, got, gamma=gamma, alpha=0.3)
    same([out, got * given[:, None]], [want, grads[0]])
    with pytest.raises(ValueError, match="weight has 4 classes"):
        mmcv.sigmoid_focal_loss_forward(x, target + 1, weight, got, gamma, 0.3)


def test_carafe(module):
    def carafe(features, masks):
        padded = torch.nn.functional.pad(features, [1] * 4).repeat_interleave(2, 2).repeat_interleave(2, 3)
        taps = enumerate(itertools.product([0, 2, 4], repeat=2))
        return sum(padded[..., y : y + 6, x : x + 8] * masks[:, tap::9].repeat_interleave(3, 1) for tap, (y, x) in taps)

    x, masks, mmcv = torch.randn(2, 6, 3, 4), torch.randn(2, 18, 6, 8), module("mmcv._ext")
    sizes = {"kernel_size": 3, "group_size": 2, "scale_factor": 2}
    want, given, grads = reference(carafe, x, masks)
    out, kept, *got = zeros(want, x, x, masks)
    mmcv.carafe_forward(x, masks, kept, EMPTY, EMPTY, out, **sizes)
    mmcv.carafe_backward(given, kept, masks, *[EMPTY] * 4, *got, **sizes)
    same([out, got], [want, grads])
    out, *got = zeros(want, x, masks)
    mmcv.carafe_naive_forward(x, masks, out, **sizes)
    module("old.carafe.carafe_cuda").backward(given, x, masks, 3, 2, 2, *[EMPTY] * 4, *got)
    same([out, got], [want, grads])
    with pytest.raises(ValueError, match="group_size=4"):
        mmcv.carafe_naive_forward(x, masks, out, 3, 4, 2)


def test_soft_and_matched_suppression(module, tmp_path):
    dets, mmcv = torch.tensor([[0, 0, 10, 5, 0.8], [0, 0, 10, 10, 0.9], [20, 0, 30, 5, 0.5]]), module("mmcv._ext")
    for method, scores in enumerate([[0.9, 0.5], [0.9, 0.5, 0.4], [0.9, 0.5, 0.8 * math.exp(-1)]]):
        out, order = torch.zeros(3, 5), [1, 2, 0][: len(scores)]
        assert mmcv.softnms(dets[:, :4], dets[:, 4], out, 0.5, 0.25, 0.01, method=method, offset=0).tolist() == order
        same(out[: len(order)], torch.cat([dets[order, :4], torch.tensor(scores)[:, None]], 1))
    assert mmcv.nms_match(dets, iou_threshold=0.5) == [[1, 0], [2]]
    assert mmcv.softnms(dets[:0, :4], EMPTY, dets[:0], 0.5, 0.5, 0.1, 1, 0).shape == (0,)

    (tmp_path / "external").mkdir()
    (tmp_path / "external/nms.pyx").write_text("def soft_nms(boxes): pass")
    rows = numpy.column_stack([dets.numpy(), numpy.arange(3, dtype="f4")])
    assert module("external.nms").nms(rows, 0.5) == [1, 2]
    assert module("external.nms").soft_nms_39(rows, Nt=0.5, threshold=0.4, method=1) == [0, 1]
    numpy.testing.assert_allclose(rows[:, 4:], [[0.9, 1], [0.5, 2], [0.8 * 5 / 11, 0]], 1e-6)


def test_overlaps_of_upright_and_rotated_boxes(module):
    mmcv, corners = module("mmcv._ext"), 8 * torch.rand(300, 2)
    boxes = torch.cat([corners, corners + 0.1 + 5 * torch.rand(300, 2)], 1)
    want, out = torchvision.ops.box_iou(boxes, boxes[:250]), torch.zeros(300, 250)
    mmcv.bbox_overlaps(boxes, boxes[:250], out, mode=0, aligned=False, offset=0)
    same(out, want)

    # Turning the whole scene changes no overlap.
    centres = torch.view_as_real(torch.view_as_complex((boxes[:, :2] + boxes[:, 2:]) / 2) * numpy.exp(0.7j).item())
    turned, out = torch.cat([centres, boxes[:, 2:] - corners, torch.full((300, 1), 0.7)], 1), torch.zeros(300 * 250)
    mmcv.box_iou_rotated(turned, turned[:250], out, mode_flag=0, aligned=False)
    same(out, want.flatten())
    scores = torch.rand(300)
    for labels in ([], [EMPTY]):
        same(
            mmcv.nms_rotated(turned, scores, EMPTY, EMPTY, *labels, 0.3, False), torchvision.ops.nms(boxes, scores, 0.3)
        )

    # A square shares an octagon with itself turned by 45 degrees, and nothing with a line.
    others, out = torch.tensor([[5, 5, 2, 2, math.pi / 4], [5, 5, 2, 0, 1], [5, 5, 9, 9, 1]]), torch.zeros(3)
    mmcv.box_iou_rotated(torch.tensor([[5.0, 5, 2, 2, 0]] * 3), others, out, mode_flag=1, aligned=True)
    same(out, torch.tensor([2 * math.sqrt(2) - 2, 0, 1]))
