"""Add to reference.csv what torchvision's own LR-ASPP and FCOS reach on the same pictures, in as many steps.

kiteray supplies the splits, the labels and the pretrained network. The heads, the training and the metrics here share
no code with it.
"""

import contextlib
import io
import time

import numpy as np
import torch
from cases import MODELS, REFERENCE, TARGETS, append, lacking, open_holdout, parser_of
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from torchvision import tv_tensors
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.segmentation import LRASPP
from torchvision.ops import FeaturePyramidNetwork
from torchvision.transforms import v2

import kiteray

BATCH, STEPS = 8, 300  # kiteray takes about 180 for its head and 120 for a trial
BACKBONE_RATES = {"mobilenetv3-small": 5e-4, "resnet18": 1e-3, "convnext-tiny": 1e-4}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Stages(nn.Module):
    """The last three stages of a timm network, for images from 0 to 1."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net
        self.mean = nn.Buffer(torch.tensor([0.485, 0.456, 0.406])[:, None, None])
        self.std = nn.Buffer(torch.tensor([0.229, 0.224, 0.225])[:, None, None])
        self.channels = [each.shape[1] for each in self(torch.zeros(1, 3, 64, 64)).values()]

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        maps = self.net.forward_intermediates((images - self.mean) / self.std, indices=3, intermediates_only=True)
        return dict(zip(("low", "middle", "high"), maps, strict=True))


class Segmenter:
    rate = 3e-3

    def __init__(self, stages: Stages, classes: int, size: int) -> None:
        self.model, self.classes, self.size = LRASPP(stages, *stages.channels[::2], classes), classes, size

    def target(self, label):
        return tv_tensors.Mask(label.array((self.size, self.size)))

    def loss(self, images, targets):
        wanted = torch.stack(targets).to(DEVICE).long()
        return nn.functional.cross_entropy(self.model(images)["out"], wanted, ignore_index=-1)

    def measure(self, images, labels) -> float:
        """Mean IoU at each mask's own size, over the classes that occur."""
        confusion = np.zeros(self.classes**2)
        for logits, label in zip((each for batch in images for each in self.model(batch)["out"]), labels, strict=True):
            true = label.array(label.size).astype(int)
            found = nn.functional.interpolate(logits[None], true.shape, mode="bilinear")[0].argmax(0).cpu().numpy()
            confusion += np.bincount((true * self.classes + found)[true >= 0], minlength=self.classes**2)
        confusion = confusion.reshape(self.classes, -1)
        both, true, found = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        return np.mean(both[true > 0] / (true + found - both)[true > 0])


class Detector:
    rate = 1e-3

    def __init__(self, stages: Stages, classes: int, size: int) -> None:
        backbone, self.classes, self.size = (
            nn.Sequential(stages, FeaturePyramidNetwork(stages.channels, 128)),
            classes,
            size,
        )
        backbone.out_channels = 128
        anchors = AnchorGenerator(((8,), (16,), (32,)), ((1.0,),) * 3)
        self.model = FCOS(backbone, classes, size, size, [0] * 3, [1] * 3, anchors, score_thresh=0.05)
        # From torchvision's bias of 0, AdamW kills the ReLU of the distances in ten steps, and mAP stays 0.
        nn.init.constant_(self.model.head.regression_head.bbox_reg.bias, 2)

    def target(self, label):
        boxes = tv_tensors.BoundingBoxes(label.corners * self.size, format="XYXY", canvas_size=(self.size, self.size))
        return {"boxes": boxes, "labels": torch.tensor(label.numbers)}

    def loss(self, images, targets):
        """FCOS's own loss, on the CPU: it loops over the pictures, and would wait for a shared GPU in each turn."""
        maps = list(self.model.backbone(images).values())
        outputs = {name: each.cpu() for name, each in self.model.head(maps).items()}
        listed = ImageList(images, [images.shape[-2:]] * len(images))
        anchors = self.model.anchor_generator(listed, [torch.empty(0, 0, *each.shape[-2:]) for each in maps])
        kept = [(own["boxes"][:, 2:] - own["boxes"][:, :2]).min(dim=1).values >= 1 for own in targets]
        targets = [{name: own[name][keep] for name in own} for own, keep in zip(targets, kept, strict=True)]
        return sum(self.model.compute_loss(targets, outputs, anchors, [each[0, 0].numel() for each in maps]).values())

    def measure(self, images, labels) -> float:
        """COCO's mean average precision. Its own post-processing, too, runs on the CPU."""

        def annotation(picture, corners, number, **more):
            left, top, right, bottom = map(float, corners)
            box = [left, top, right - left, bottom - top]
            return {"image_id": picture, "category_id": int(number), "bbox": box, "area": box[2] * box[3], **more}

        def on_the_cpu(outputs, anchors, shapes):
            outputs = {name: [level.cpu() for level in levels] for name, levels in outputs.items()}
            return FCOS.postprocess_detections(
                self.model, outputs, [[each.cpu() for each in anchors[0]]] * len(shapes), shapes
            )

        self.model.postprocess_detections, true, found = on_the_cpu, [], []
        detections = (each for batch in images for each in self.model(list(batch)))
        for picture, (own, label) in enumerate(zip(detections, labels, strict=True)):
            rows = zip(own["boxes"].tolist(), own["labels"].tolist(), own["scores"].tolist(), strict=True)
            found += [annotation(picture, corners, number, score=score) for corners, number, score in rows]
            objects = zip(label.corners * self.size, label.numbers, strict=True)
            true += [annotation(picture, corners, number, iscrowd=0) for corners, number in objects]
            crowds = zip(label.ignored * self.size, label.ignored_numbers, strict=True)
            true += [annotation(picture, corners, number, iscrowd=1) for corners, number in crowds]
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO()
            truth.dataset = {
                "info": {},
                "images": [{"id": number} for number in range(len(labels))],
                "categories": [{"id": number} for number in range(self.classes)],
                "annotations": [each | {"id": number} for number, each in enumerate(true, 1)],
            }
            truth.createIndex()
            evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return evaluation.stats[0]


def pictures(part, size: int) -> torch.Tensor:
    images = (ImageOps.exif_transpose(Image.open(io.BytesIO(data))) for data in part.files.values())
    squashed = (image.convert("RGB").resize((size, size), Image.Resampling.BICUBIC) for image in images)
    return torch.stack(list(map(v2.functional.pil_to_tensor, squashed)))


def results(target: str, model: str, resolution: int, steps: int) -> dict:
    torch.manual_seed(0)
    started, (holdout, _) = time.monotonic(), open_holdout(target, resolution)
    stages = Stages(kiteray.load_model(MODELS[model], 2).net)
    kind = {"segmentation": Segmenter, "detection": Detector}[holdout.task.name]
    task = kind(stages, len(holdout.encoding.names), resolution)
    network, body = task.model.to(DEVICE).train(), set(stages.parameters())
    groups = [
        {"params": list(stages.parameters())},
        {"params": [each for each in network.parameters() if each not in body]},
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [BACKBONE_RATES[model], task.rate], steps, pct_start=0.2)
    images, targets = pictures(holdout.training, resolution), list(map(task.target, holdout.training.labels))
    crop = v2.RandomResizedCrop(resolution, scale=(0.7, 1))
    order = torch.cat([torch.randperm(len(images)) for _ in range(steps * BATCH // len(images) + 1)])
    for rows in order.split(BATCH)[:steps]:
        batch, wanted = zip(*(crop(tv_tensors.Image(images[row]), targets[row]) for row in rows), strict=True)
        task.loss(torch.stack(batch).to(DEVICE) / 255, wanted).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    network.eval()
    with torch.no_grad():
        batches = (batch.to(DEVICE) / 255 for batch in pictures(holdout.test, resolution).split(BATCH))
        return {"test": 100 * task.measure(batches, holdout.test.labels), "seconds": time.monotonic() - started}


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    given = parser.parse_args()
    size = given.resolution // 32 * 32  # FCOS pads any other size to predict, which would move its anchors
    cases = [
        {"target": target, "model": model, "resolution": size, "steps": given.steps}
        for model in given.model or BACKBONE_RATES
        for target in given.target or TARGETS
    ]
    for case in lacking(REFERENCE, cases):
        append(REFERENCE, [row := case | results(**case)])
        print(row, flush=True)
