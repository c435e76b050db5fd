"""The heads for boxes: a new one on a backbone, and one that reads a whole pretrained detector."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models.detection.fcos import FCOSHead
from torchvision.ops import batched_nms, box_convert, generalized_box_iou_loss

from kiteray.tasks.calibration import Scaling, logit, sigmoid
from kiteray.tasks.dense.head import DenseHead
from kiteray.tasks.dense.pyramid import STRIDES, WIDTH, PyramidHead
from kiteray.tasks.dense_labels import EVERY_CLASS, Boxes
from kiteray.tasks.detection.assignment import IGNORED, PADDING, area, assign, ignored_classes
from kiteray.tasks.detection.box_metrics import box_row, judged_boxes, named_boxes
from kiteray.tasks.flips import Flip, flipped_corners
from kiteray.tasks.head import Window

CONVOLUTIONS = 2
BACKGROUND_WEIGHT, PLACING_WEIGHT = 0.75, 2
LEAST_SCORE, CANDIDATES_A_BOX, MOST_OVERLAP = 0.05, 10, 0.6
FADING, FADING_FROM = 200, 0.005  # in tiles' widths; a sharp limit would let rounding decide
LEAST_VISIBLE = 0.3  # a box of which a crop leaves less is ignored


class BoxOutputs(DenseHead):
    """A head whose outputs for each candidate box are its corners from 0 to 1, and then each class's score."""

    output_names = ("boxes", "scores")
    class_axis = 2
    needs_decoding = True

    def answers(self, labels: np.ndarray, windows: Sequence[Window]) -> Tensor:
        """Give n × boxes × (corners, class), padded to the fullest picture."""
        rows = list(map(_boxes_in, labels, windows))
        answers = np.zeros((len(labels), max(1, *map(len, rows)), 5))
        answers[..., 4] = PADDING
        for padded, own in zip(answers, rows, strict=True):
            padded[: len(own)] = own
        return torch.from_numpy(answers).float()

    def flipped(self, outputs: Tensor, flip: Flip) -> Tensor:
        return torch.cat([flipped_corners(outputs[..., :4], flip), outputs[..., 4:]], dim=-1)

    def focus(self, label: Boxes, generator: np.random.Generator) -> np.ndarray:
        if not len(label.numbers):
            return generator.random(2)
        corners = generator.choice(label.corners[label.numbers == generator.choice(np.unique(label.numbers))])
        return (corners[:2] + corners[2:]) / 2

    def held_out_rows(self, outputs: Tensor, labels: np.ndarray) -> Tensor:
        windows, losses = self._tile_windows(), []
        for own, label in zip(outputs, labels, strict=True):
            answers = self.answers(np.full(len(windows), label, object), windows).to(outputs.device)
            losses.append(self.loss(own.reshape(len(windows), *own.shape[-2:]), answers))
        return self._rows(self.finish(outputs), labels, torch.stack(losses).tolist())

    def finish(self, outputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self._joined(outputs)
        scores = outputs[..., 4:]
        if self.scaling != Scaling():
            scores = (scores.logit(1e-6) * float(self.scaling.gain) + float(self.scaling.offset)).sigmoid()
        return outputs[..., :4].clamp(0, 1), scores

    def finished_rows(self, finished: Sequence[Tensor], labels: np.ndarray) -> Tensor:
        return self._rows(finished, labels, [0] * len(labels))

    def output_note(self, threshold: float) -> str:
        return (
            "Its `boxes` are the corners of every candidate, as shares of the picture, and its `scores` have a column "
            f"for each class. Keep those from {threshold:.3g}, and suppress each class's overlaps of an IoU above "
            f"{MOST_OVERLAP}. `load_detector` in with_onnxruntime.py, which lies beside it, does that."
        )

    def prediction(
        self, outputs: Tensor, size: tuple[int, int], names: Sequence[str], threshold: float
    ) -> list[dict[str, Any]]:
        corners, scores = (each[0] for each in self.finish(outputs[None].cpu()))
        return named_boxes(_detections(corners, scores, threshold, scores.numel()), names, size)

    def _tile_windows(self) -> list[Window]:
        side, spans = self.picture_size, self.tile.spans(self.size)
        return [Window(x.start / side, y.start / side, x.end / side, y.end / side) for y, x in spans]

    def _joined(self, outputs: Tensor) -> Tensor:
        """Give the boxes of any tiles in shares of the picture. One whose centre is not in its tile's core fades."""
        if outputs.ndim == 3:
            return outputs
        spans = torch.tensor([(x, y) for y, x in self.tile.spans(self.size)], device=outputs.device) / self.picture_size
        start, end, core_start, core_end = spans[:, None].unbind(3)
        corners = start.repeat(1, 1, 2) + (end - start).repeat(1, 1, 2) * outputs[..., :4]
        centres = ((corners[..., :2] + corners[..., 2:]) / 2).clamp(0, 1)
        outside = ((core_start - centres).maximum(centres - core_end) / (end - start)).amax(3, keepdim=True).relu()
        kept = (FADING * (FADING_FROM - outside)).clamp(max=0).exp()
        return torch.cat([corners, kept * outputs[..., 4:]], dim=3).flatten(1, 2)

    def _rows(self, finished: Sequence[Tensor], labels: np.ndarray, losses: Sequence[float]) -> Tensor:
        least, limits = float(sigmoid(self.scaling(logit(LEAST_SCORE)))), list(map(judged_boxes, labels))
        rows = [
            box_row(_detections(corners, scores, least, CANDIDATES_A_BOX * most)[:most], loss, max(limits))
            for corners, scores, most, loss in zip(*(each.cpu() for each in finished), limits, losses, strict=True)
        ]
        return torch.from_numpy(np.stack(rows))


class BoxHead(BoxOutputs, PyramidHead):
    """The layers of FCOS (Tian et al., 2019), trained so that a score tells how well its box fits."""

    def __init__(self, channels: Sequence[int], classes: int, size: int) -> None:
        super().__init__(channels, classes, size)
        self.fcos = FCOSHead(WIDTH, 1, classes, CONVOLUTIONS)
        nn.init.constant_(self.fcos.regression_head.bbox_reg.bias, 2)  # at 0, its ReLU passes half of the gradients
        grids = [(torch.arange(side) + 0.5) / side for side in self.sides]
        points = torch.cat([torch.cartesian_prod(grid, grid).flip(1) for grid in grids])
        strides = torch.cat([torch.full((side**2,), 1 / side) for side in self.sides])
        self.points, self.strides = nn.Buffer(points, persistent=False), nn.Buffer(strides[:, None], persistent=False)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        found = self.fcos(self.levels(maps))
        before, after = (found["bbox_regression"] * self.strides).split(2, dim=2)
        squares = found["bbox_ctrness"].sigmoid() * found["cls_logits"].sigmoid() + 1e-20  # the root of 0 has no slope
        return torch.cat([self.points - before, self.points + after, squares.sqrt()], 2)

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return _loss(outputs, answers, self.points, self.strides, self.size)


class WholeBoxHead(BoxOutputs):
    """Takes the boxes of a whole detector, which is trained by its own loss."""

    is_whole = True

    def in_order_of(self, expected: np.ndarray, found: np.ndarray) -> np.ndarray:
        """RT-DETR orders its candidates by scores, which rounding can swap."""
        nearest = torch.cdist(torch.from_numpy(expected), torch.from_numpy(found), p=1).argmin(dim=2).numpy()
        return np.take_along_axis(found, nearest[..., None], axis=1)

    def read_untiled(self, inputs: Sequence[Tensor]) -> Tensor:
        found = inputs[-1][..., 0].transpose(1, 2).float()
        centres, sides, logits = found[..., :2], found[..., 2:4], found[..., 4:]
        # DETR has one more class, for no object. Its successors have a sigmoid for each class.
        scores = logits.softmax(dim=2)[..., :-1] if logits.shape[2] > self.classes else logits.sigmoid()
        return torch.cat([centres - sides / 2, centres + sides / 2, scores], dim=2)

    def network_labels(self, answers: Tensor) -> list[dict[str, Tensor]]:
        objects = (each[each[:, 4] >= 0] for each in answers)
        return [
            {"boxes": box_convert(own[:, :4], "xyxy", "cxcywh"), "class_labels": own[:, 4].long()} for own in objects
        ]

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """Give the new head's loss, for validation, as if each candidate came from the point at its centre."""
        losses = []
        for own, wanted in zip(outputs, answers, strict=True):
            centres = (own[:, :2] + own[:, 2:4]) / 2
            strides = torch.full_like(own[:, :1], STRIDES[0] / self.size)
            losses.append(_loss(own[None], wanted[None], centres, strides, self.size))
        return torch.stack(losses).mean()


def _loss(outputs: Tensor, answers: Tensor, points: Tensor, strides: Tensor, size: int) -> Tensor:
    """Add the varifocal loss (Zhang et al., 2021) of the scores to the generalised IoU loss of the boxes."""
    corners, scores = outputs[..., :4], outputs[..., 4:].clamp(1e-6, 1 - 1e-6)
    found = assign(points, strides, corners, scores, answers)
    counts = ~ignored_classes(points, answers, scores.shape[2])
    weights = torch.where(found.scores > 0, 1, BACKGROUND_WEIGHT * scores.detach() ** 2 * counts)
    scoring = -weights * (found.scores * scores.log() + (1 - found.scores) * (-scores).log1p())
    placing = found.weights * generalized_box_iou_loss(corners * size, found.corners * size)
    positives, objects = found.scores.sum().clamp(min=1), found.weights.sum().clamp(min=1e-3)
    return scoring.sum() / positives + PLACING_WEIGHT * placing.sum() / objects


def _boxes_in(label: Boxes, window: Window) -> np.ndarray:
    """Give the corners, as shares of a window, and the class of each box that it shows."""
    left, top, right, bottom, flips = window
    whole = (np.vstack([label.corners, label.ignored]) - [left, top] * 2) / ([right - left, bottom - top] * 2)
    whole = flipped_corners(torch.from_numpy(whole), *flips).numpy()
    ignored = np.where(label.ignored_numbers == EVERY_CLASS, IGNORED, IGNORED - 1 - label.ignored_numbers)
    numbers, visible = np.r_[label.numbers, ignored], whole.clip(0, 1)
    numbers[(numbers >= 0) & (area(visible) <= LEAST_VISIBLE * area(whole))] = IGNORED
    return np.c_[visible, numbers][area(visible) > 0]


def _detections(corners: Tensor, scores: Tensor, threshold: float, candidates: int) -> np.ndarray:
    """Give one picture's boxes after non-maximum suppression, the surest first, as corners, score and class."""
    (best, places), classes = scores.flatten().topk(min(candidates, scores.numel())), scores.shape[1]
    found = torch.column_stack([corners[places // classes], best, places % classes])[best >= threshold]
    return found[batched_nms(found[:, :4], found[:, 4], found[:, 5], MOST_OVERLAP)].numpy()
