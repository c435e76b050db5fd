"""The plain references: torchvision's FCOS and segmentation-models-pytorch's U-Net, trained for a given time.

The heads, the training and the predicting here share no code with kiteray.
"""

import time
from itertools import count

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn
from torchvision import tv_tensors
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import FeaturePyramidNetwork
from torchvision.transforms import v2

SIZE, BATCH = 224, 8
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BACKBONE_RATE, WARM_UP_SHARE = 5e-4, 0.1


class Segmenter:
    rate = 3e-3

    def __init__(self, checkpoint: str, classes: int) -> None:
        import segmentation_models_pytorch as smp

        self.model = smp.Unet(f"tu-{checkpoint}", classes=classes)
        self.backbone, self._dice = self.model.encoder, smp.losses.DiceLoss("multiclass", ignore_index=-1)

    def target(self, label):
        return tv_tensors.Mask(label.array((SIZE, SIZE)))

    def loss(self, images, targets):
        logits, wanted = self.model(v2.functional.normalize(images, MEAN, STD)), torch.stack(targets).long()
        return nn.functional.cross_entropy(logits, wanted, ignore_index=-1) + self._dice(logits, wanted)

    def predict(self, image, size):
        logits = self.model(v2.functional.normalize(image[None], MEAN, STD))
        return nn.functional.interpolate(logits, size[::-1], mode="bilinear")[0].argmax(0).numpy()


class Pyramid(nn.Module):
    out_channels = 64

    def __init__(self, checkpoint: str) -> None:
        super().__init__()
        self.net = timm.create_model(checkpoint, pretrained=True, features_only=True, out_indices=(-3, -2, -1))
        self.pyramid = FeaturePyramidNetwork(self.net.feature_info.channels(), self.out_channels)

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        return self.pyramid(dict(zip("abc", self.net(images), strict=True)))


class Detector:
    rate = 1e-3

    def __init__(self, checkpoint: str, classes: int) -> None:
        anchors, pyramid = AnchorGenerator(((8,), (16,), (32,)), ((1.0,),) * 3), Pyramid(checkpoint)
        self.model, self.backbone = (
            FCOS(pyramid, classes, SIZE, SIZE, MEAN, STD, anchors, score_thresh=0.05),
            pyramid.net,
        )
        # From torchvision's bias of 0, AdamW kills the ReLU of the distances in ten steps, and mAP stays 0.
        nn.init.constant_(self.model.head.regression_head.bbox_reg.bias, 2)

    def target(self, label):
        boxes = tv_tensors.BoundingBoxes(label.corners * SIZE, format="XYXY", canvas_size=(SIZE, SIZE))
        return {"boxes": boxes, "labels": torch.tensor(label.numbers)}

    def loss(self, images, targets):
        kept = [(own["boxes"][:, 2:] - own["boxes"][:, :2]).min(dim=1).values >= 1 for own in targets]
        targets = [{name: own[name][keep] for name in own} for own, keep in zip(targets, kept, strict=True)]
        return sum(self.model(list(images), targets).values())

    def predict(self, image, size):
        [found] = self.model([image])
        return np.c_[found["boxes"] / SIZE, found["scores"], found["labels"]]


def tensor_of(image: Image.Image) -> torch.Tensor:
    return v2.functional.pil_to_tensor(image.resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def train_and_predict(
    checkpoint: str, task: str, images: list, labels: list, test_images: list, seconds: float
) -> list:
    """Train on one of timm's checkpoints. All of the `seconds` go to the training steps."""
    torch.manual_seed(0)
    own = {"segmentation": Segmenter, "detection": Detector}[task](checkpoint, len(labels[0].classes))
    network, body = own.model.train().to(memory_format=torch.channels_last), set(own.backbone.parameters())
    groups = [
        {"params": list(own.backbone.parameters()), "peak": BACKBONE_RATE},
        {"params": [each for each in network.parameters() if each not in body], "peak": own.rate},
    ]
    optimiser, crop = torch.optim.AdamW(groups, fused=True), v2.RandomResizedCrop(SIZE, scale=(0.7, 1))
    pairs = [
        (tv_tensors.Image(tensor_of(image)), own.target(label)) for image, label in zip(images, labels, strict=True)
    ]
    order, started = (row for _ in count() for row in torch.randperm(len(pairs))), time.monotonic()
    while (progress := (time.monotonic() - started) / seconds) < 1:
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * min(progress / WARM_UP_SHARE, 1) * (1 + np.cos(np.pi * progress)) / 2
        batch, wanted = zip(*(crop(*pairs[next(order)]) for _ in range(BATCH)), strict=True)
        own.loss(torch.stack(batch).to(memory_format=torch.channels_last) / 255, wanted).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
    network.eval()
    with torch.no_grad():
        return [own.predict(tensor_of(image) / 255, image.size) for image in test_images]
