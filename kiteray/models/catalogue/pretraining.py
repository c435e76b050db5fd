"""What a checkpoint's tag or name says of its pretraining, and the prior that follows from that and its size."""

import math
import re
from typing import Literal, NamedTuple

Supervision = Literal["labels", "pseudo-labels", "self-distillation", "masking", "captions", "unknown"]
IMAGENET_1K = 1_281_167
USUAL_PARAMETERS = 11_176_512  # ResNet-18's, which has a prior of 0
# The evidence ends at DINOv2's images and at ViT-B, so the prior soon stops growing beyond those.
MOST_IMAGES, MOST_PARAMETERS = 2e8, 3e8
SIZE_WEIGHT = 0.5
# A judgement, and no measurement: an image with such a weak signal counts as this share of a labelled one.
WEAK = {"pseudo-labels": 0.03, "captions": 0.1}


class Pretraining(NamedTuple):
    """The largest data set that a checkpoint has learnt from, and how."""

    data: str
    images: int
    supervision: Supervision

    @property
    def worth(self) -> float:
        """Its images, as the number of labelled ones that they are taken to be worth."""
        return max(min(self.images, IMAGENET_1K), self.images * WEAK.get(self.supervision, 1))


# By the words of a tag. The first that matches counts, so the larger data sets come first.
DATA_SETS = {
    "webli|siglip2?|pali2?": Pretraining("WebLI", 10_000_000_000, "captions"),
    "dfn5b": Pretraining("DFN-5B", 5_000_000_000, "captions"),
    "swag": Pretraining("Instagram-3.6B", 3_600_000_000, "captions"),
    "2pt5b|metaclip2": Pretraining("MetaCLIP-2.5B", 2_500_000_000, "captions"),
    "laion2b|merged2b": Pretraining("LAION-2B", 2_320_000_000, "captions"),
    "dfn2b|dfndr2b": Pretraining("DFN-2B", 2_000_000_000, "captions"),
    "lvd1689m": Pretraining("LVD-1689M", 1_689_000_000, "self-distillation"),
    "datacomp1b|datacompxl|datacomp|mclip": Pretraining("DataComp-1B", 1_400_000_000, "captions"),
    "ig1b": Pretraining("Instagram-1B", 940_000_000, "pseudo-labels"),
    "laiona": Pretraining("LAION-Aesthetic", 900_000_000, "captions"),
    "laion400m": Pretraining("LAION-400M", 400_000_000, "captions"),
    "metaclip": Pretraining("MetaCLIP-400M", 400_000_000, "captions"),
    "openai": Pretraining("WIT-400M", 400_000_000, "captions"),
    "jft": Pretraining("JFT-300M", 300_000_000, "pseudo-labels"),
    "lvd142m|dinov2": Pretraining("LVD-142M", 142_000_000, "self-distillation"),
    "yfcc100m": Pretraining("YFCC-100M", 100_000_000, "pseudo-labels"),
    "bamboo": Pretraining("Bamboo", 69_000_000, "labels"),
    "m38m": Pretraining("Merged-38M", 38_000_000, "masking"),
    "m30m": Pretraining("Merged-30M", 30_000_000, "masking"),
    "yfcc15m": Pretraining("YFCC-15M", 15_000_000, "captions"),
    "inw?2[12]k|(imagenet|ft|pt)?2[12]k": Pretraining("ImageNet-21k", 14_197_122, "labels"),
    "cc12m": Pretraining("CC-12M", 12_000_000, "captions"),
    "in12k": Pretraining("ImageNet-12k", 11_797_647, "labels"),
    "in1k|imagenet(1k)?|mae|fcmae|dino": Pretraining("ImageNet-1k", IMAGENET_1K, "labels"),
}
WITHOUT_LABELS: dict[str, Supervision] = {"mae|fcmae|mim|ijepa": "masking", "dino": "self-distillation"}


def pretraining_in(name: str) -> Pretraining | None:
    """Read the pretraining from a tag such as `fb_in22k_ft_in1k`, or from a repository's name."""
    words = re.split(r"[^a-z0-9]+", name.lower())

    def has(pattern: str) -> bool:
        return any(re.fullmatch(pattern, word) for word in words)

    found = next((each for pattern, each in DATA_SETS.items() if has(pattern)), None)
    other = next((each for pattern, each in WITHOUT_LABELS.items() if has(pattern)), None)
    return found._replace(supervision=other) if found and other and found.supervision == "labels" else found


def source_images_in(name: str) -> int | None:
    return found.images if (found := pretraining_in(name)) else None


def prior_of(images: float | None, parameters: float) -> float:
    """Give the logarithm of the pretraining's worth, plus half that of the size. Unknown images are ImageNet-1k's."""
    data = math.log(min(images or IMAGENET_1K, MOST_IMAGES) / IMAGENET_1K)
    return data + SIZE_WEIGHT * math.log(min(max(parameters, 1), MOST_PARAMETERS) / USUAL_PARAMETERS)
