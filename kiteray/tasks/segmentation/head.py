"""The heads for masks: a new one on a backbone, and one that reads a whole pretrained segmenter."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models.detection.mask_rcnn import MaskRCNNPredictor
from torchvision.ops import Conv2dNormActivation

from kiteray.batches import batched
from kiteray.tasks.dense.head import DenseHead, resized
from kiteray.tasks.dense.pyramid import WIDTH, GroupNorm, PyramidHead
from kiteray.tasks.dense_labels import VOID, Mask
from kiteray.tasks.flips import Flip, flipped_grid
from kiteray.tasks.head import Window
from kiteray.tasks.segmentation.mask_metrics import GAINS, GRID, pixel_counts
from kiteray.tasks.tiles import STEP

MOST_LOGITS_AT_ONCE = 1 << 25
LEAST_PRIOR = 1e-3
CALIBRATING_STEP = 8  # between the points that a temperature is chosen on


class MaskOutputs(DenseHead):
    """A head whose outputs are each class's logits on a grid. It is trained by cross-entropy and the Dice loss."""

    def answers(self, labels: np.ndarray, windows: Sequence[Window]) -> Tensor:
        """Give the masks at half the input's size, which makes the loss four times as cheap."""
        centres, masks, side = (np.arange(self.size // 2) + 0.5) / (self.size // 2), [], self.picture_size
        for label, (left, top, right, bottom, flips) in zip(labels, windows, strict=True):
            places = side * np.array([top + centres * (bottom - top), left + centres * (right - left)])
            mask = label.array((side, side))[np.ix_(*places.astype(int))]
            masks.append(flipped_grid(torch.from_numpy(mask), *flips))
        return torch.stack(masks).long()

    def flipped(self, outputs: Tensor, flip: Flip) -> Tensor:
        return flipped_grid(outputs, flip)

    def focus(self, label: Mask, generator: np.random.Generator) -> np.ndarray:
        numbers = label.array((GRID, GRID))
        rows_and_columns = np.argwhere(numbers == generator.choice(np.unique(numbers)))
        return (generator.choice(rows_and_columns)[::-1] + 0.5) / GRID

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        log_chances, known = resized(outputs, answers.shape[-1]).log_softmax(dim=1), (answers != VOID)[:, None]
        true = answers[:, None] == torch.arange(self.classes, device=answers.device)[:, None, None]
        entropy = -(log_chances * true).sum() / known.sum().clamp(min=1)
        # Mean IoU counts a rare class as much as a common one. So does Dice, over the classes that the batch has.
        chances, axes = log_chances.exp() * known, (0, 2, 3)
        areas = true.sum(axes)
        dice = 2 * (chances * true).sum(axes) / (chances.sum(axes) + areas).clamp(min=1)
        return entropy + 1 - dice.sum() / (areas > 0).sum().clamp(min=1)

    def held_out_rows(self, outputs: Tensor, labels: np.ndarray) -> Tensor:
        outputs = self._joined(outputs)
        classes = outputs.shape[1]
        rows, step = [], max(1, MOST_LOGITS_AT_ONCE // (classes * GRID**2))
        for some, own in zip(outputs.split(step), batched(labels, step), strict=True):
            true, logits = np.stack([label.array((GRID, GRID)) for label in own]), resized(some, GRID)
            wanted = torch.from_numpy(true).to(logits.device).long()
            few: Any = (..., *[slice(CALIBRATING_STEP // 2, None, CALIBRATING_STEP)] * 2)
            by_gain = (_losses(gain * logits[few], wanted[few]) for gain in GAINS.tolist())
            losses = torch.column_stack([_losses(logits, wanted), *by_gain]).tolist()
            pictures = zip(true, logits.max(dim=1).indices.cpu().numpy(), losses, strict=True)
            rows += [pixel_counts(each, predicted, classes, *loss) for each, predicted, loss in pictures]
        return torch.from_numpy(np.stack(rows))

    def finish(self, outputs: Tensor) -> tuple[Tensor, ...]:
        return (resized(float(self.scaling.gain) * self._joined(outputs), self.picture_size),)

    def places(self, run: Callable[[Tensor], Tensor], pixels: Tensor) -> np.ndarray:
        return self.prediction(run(pixels[None])[0], (GRID, GRID), (), 0)

    def output_note(self, threshold: float) -> str:
        return "Its `logits` are n × classes × size × size. Resize them to the picture, and take each pixel's best."

    def prediction(self, outputs: Tensor, size: tuple[int, int], names: Sequence[str], threshold: float) -> np.ndarray:
        """Give the height × width array of class numbers. A large picture takes a few classes at a time."""
        outputs = self._joined(outputs[None])[0]
        shape, step = size[::-1], max(1, MOST_LOGITS_AT_ONCE // (size[0] * size[1]))
        best, numbers = outputs.new_full(shape, -torch.inf), outputs.new_zeros(shape, dtype=torch.int16)
        for first in range(0, self.classes, step):
            logits = nn.functional.interpolate(outputs[None, first : first + step], shape, mode="bilinear")
            values, indices = logits[0].max(dim=0)
            numbers, best = torch.where(values > best, indices.short() + first, numbers), torch.maximum(values, best)
        return numbers.cpu().numpy()

    def _joined(self, outputs: Tensor) -> Tensor:
        """Put the cores of any tiles together."""
        if outputs.ndim == 4:
            return outputs
        cores = []
        for logits, spans in zip(outputs.unbind(1), self.tile.spans(self.size), strict=True):
            rows, columns = (slice((s.core_start - s.start) // STEP, (s.core_end - s.start) // STEP) for s in spans)
            cores.append(resized(logits, *((each.end - each.start) // STEP for each in spans))[..., rows, columns])
        return torch.cat([torch.cat(row, dim=3) for row in batched(cores, self.tile.grid[0])], dim=2)


class MaskHead(MaskOutputs, PyramidHead):
    """Semantic FPN (Kirillov et al., 2019), which gives logits at a quarter of the input's size."""

    def __init__(self, channels: Sequence[int], classes: int, size: int) -> None:
        super().__init__(channels, classes, size)
        self.mix = Conv2dNormActivation(WIDTH, WIDTH, norm_layer=GroupNorm)
        self.predictor = MaskRCNNPredictor(WIDTH, WIDTH, classes)
        nn.init.normal_(self.predictor.mask_fcn_logits.weight, std=0.1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return self.predictor(self.mix(sum(resized(level.relu(), self.sides[0]) for level in self.levels(maps))))

    def set_prior(self, answers: Tensor) -> None:
        """Start at the classes' shares. Otherwise the first steps spend every unit on the background, and stall."""
        pixels = torch.bincount(answers.flatten() - VOID, minlength=self.classes + 1)[1:] + 1
        self.predictor.mask_fcn_logits.bias.data.copy_((pixels / pixels.sum()).clamp(min=LEAST_PRIOR).log())


class WholeMaskHead(MaskOutputs):
    """Takes the logits of a whole segmenter as they are."""

    is_whole = True

    def read_untiled(self, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[-1].float()


def _losses(logits: Tensor, wanted: Tensor) -> Tensor:
    """Sum each picture's cross-entropy."""
    return nn.functional.cross_entropy(logits, wanted, ignore_index=VOID, reduction="none").sum(dim=(1, 2))
