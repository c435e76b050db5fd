"""The head for boxes: FCOS (Tian et al., 2019), with a loss that takes a whole batch at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models.detection.fcos import FCOSHead
from torchvision.ops import batched_nms, generalized_box_iou_loss, sigmoid_focal_loss

from kiteray.tasks.calibration import Scaling, logit, sigmoid
from kiteray.tasks.dense.head import WIDTH, DenseHead
from kiteray.tasks.dense_labels import EVERY_CLASS
from kiteray.tasks.detection.box_metrics import MOST_BOXES, box_row, named_boxes
from kiteray.tasks.head import Window

CONVOLUTIONS = 2
CENTRE_RADIUS, REACH = 1.5, 8  # in strides: how near to a box's centre a point answers for it, and how far it sees
LEAST_SCORE, MOST_CANDIDATES, MOST_OVERLAP = 0.05, 1000, 0.6
LEAST_VISIBLE = 0.3  # a box of which a crop leaves less is ignored
PADDING, IGNORED = -1, -2  # in the place of a class; a box that is ignored for class k alone has IGNORED - 1 - k


class BoxHead(DenseHead):
    """Its outputs are, for each point of the pyramid, a box's corners from 0 to 1, its centre-ness and its logits."""

    output_names = ("boxes", "scores")
    class_axis = 2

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
        return torch.cat([self.points - before, self.points + after, found["bbox_ctrness"], found["cls_logits"]], 2)

    def answers(self, labels: np.ndarray, windows: Sequence[Window]) -> Tensor:
        """Give n × boxes × (corners, class), padded to the fullest picture."""
        answers = np.zeros((len(labels), max(1, *(len(each.numbers) + len(each.ignored) for each in labels)), 5))
        answers[..., 4] = PADDING
        for own, label, window in zip(answers, labels, windows, strict=True):
            corners = np.vstack([label.corners, label.ignored]) * self.size
            whole = (corners - [window.left, window.top] * 2) / ([window.width, window.height] * 2)
            if window.mirrored:
                whole[:, [0, 2]] = 1 - whole[:, [2, 0]]
            ignored = np.where(label.ignored_numbers == EVERY_CLASS, IGNORED, IGNORED - 1 - label.ignored_numbers)
            numbers, visible = np.r_[label.numbers, ignored], whole.clip(0, 1)
            numbers[(numbers >= 0) & (_area(visible) <= LEAST_VISIBLE * _area(whole))] = IGNORED
            own[: len(numbers)] = np.c_[visible, numbers]
        return torch.from_numpy(answers).float()

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        boxes, numbers, ignored = self._assign(answers)
        positive, (corners, centredness, logits) = numbers >= 0, outputs.split([4, 1, self.classes], dim=2)
        true = numbers[..., None] == torch.arange(self.classes, device=numbers.device)
        focal = (sigmoid_focal_loss(logits, true.float()) * (positive[..., None] | ~ignored)).sum(dim=2)
        before, after = self.points - boxes[..., :2], boxes[..., 2:] - self.points
        wanted = (before.minimum(after) / before.maximum(after).clamp(min=1e-6)).clamp(0.01, 1).prod(dim=2).sqrt()
        centring = nn.functional.binary_cross_entropy_with_logits(centredness[..., 0], wanted, reduction="none")
        placing = generalized_box_iou_loss(corners * self.size, boxes * self.size)
        return (focal + (placing + centring) * positive).sum() / positive.sum().clamp(min=1)

    def held_out_rows(self, outputs: Tensor, labels: np.ndarray) -> Tensor:
        pictures = zip(outputs.split(1), self.whole_answers(labels).to(outputs.device).split(1), strict=True)
        losses = torch.stack([self.loss(own, wanted) for own, wanted in pictures]).tolist()
        return self._rows(self.finish(outputs), losses)

    def finish(self, outputs: Tensor) -> tuple[Tensor, ...]:
        scores = (outputs[..., 4:5].sigmoid() * outputs[..., 5:].sigmoid()).sqrt()
        if self.scaling != Scaling():
            scores = (scores.logit(1e-6) * float(self.scaling.gain) + float(self.scaling.offset)).sigmoid()
        return outputs[..., :4].clamp(0, 1), scores

    def finished_rows(self, finished: Sequence[Tensor], labels: np.ndarray) -> Tensor:
        return self._rows(finished, [0] * len(labels))

    def output_note(self, threshold: float) -> str:
        return (
            "Its `boxes` are the corners of every candidate, as shares of the picture, and its `scores` have a column "
            f"for each class. Keep those from {threshold:.3g}, and suppress each class's overlaps of an IoU above "
            f"{MOST_OVERLAP}. `boxes_of` in kiteray's with_onnxruntime.py does that."
        )

    def prediction(
        self, outputs: Tensor, size: tuple[int, int], names: Sequence[str], threshold: float
    ) -> list[dict[str, Any]]:
        corners, scores = self.finish(outputs.cpu())
        return named_boxes(_detections(corners, scores, threshold, scores.numel()), names, size)

    def _rows(self, finished: Sequence[Tensor], losses: Sequence[float]) -> Tensor:
        pictures = zip(*(each.cpu() for each in finished), losses, strict=True)
        least = float(sigmoid(self.scaling(logit(LEAST_SCORE))))
        found = ((_detections(own, scores, least, MOST_CANDIDATES), loss) for own, scores, loss in pictures)
        return torch.from_numpy(np.stack([box_row(boxes[:MOST_BOXES], loss) for boxes, loss in found]))

    def _assign(self, answers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Give each point the smallest box that it answers for with its class, and the classes that it ignores."""
        boxes, numbers = answers[:, None, :, :4], answers[:, None, :, 4]
        points, strides = self.points[:, None], self.strides
        distances = torch.cat([points - boxes[..., :2], boxes[..., 2:] - points], dim=3)
        off_centre = (points - (boxes[..., :2] + boxes[..., 2:]) / 2).abs().amax(dim=3) / strides
        inside, reach = distances.amin(dim=3) > 0, distances.amax(dim=3) / strides
        at_its_level = ((reach > REACH / 2) | (strides == strides[0])) & ((reach <= REACH) | (strides == strides[-1]))
        # A box that is smaller than a stride may hold no point, so the nearest one always counts.
        near = (inside & (off_centre < CENTRE_RADIUS)) | (off_centre <= 0.5)
        area, chosen = torch.where(near & at_its_level & (numbers >= 0), _area(boxes), torch.inf).min(dim=2)
        own = answers.gather(1, chosen[..., None].expand(-1, -1, 5))
        codes = answers[..., 4:]
        excused = (codes == IGNORED) | (codes == IGNORED - 1 - torch.arange(self.classes, device=codes.device))
        ignored = inside.float() @ excused.float() > 0
        return own[..., :4], torch.where(area.isfinite(), own[..., 4], PADDING), ignored


def _detections(corners: Tensor, scores: Tensor, threshold: float, candidates: int) -> np.ndarray:
    """Give one picture's boxes after non-maximum suppression, the surest first, as corners, score and class."""
    (best, places), classes = scores.flatten().topk(min(candidates, scores.numel())), scores.shape[1]
    found = torch.column_stack([corners[places // classes], best, places % classes])[best >= threshold]
    return found[batched_nms(found[:, :4], found[:, 4], found[:, 5], MOST_OVERLAP)].numpy()


def _area(corners: Any) -> Any:
    return (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])
