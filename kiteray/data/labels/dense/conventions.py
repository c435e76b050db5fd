"""What the values mean in the masks of well-known data sets, whose downloads do not say."""

import re
from collections.abc import Collection
from typing import NamedTuple

CAMVID = "sky building pole road pavement tree sign fence car pedestrian bicyclist void".split()  # noqa: SIM905
VOC = """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person
    pottedplant sheep sofa train tvmonitor""".split()  # noqa: SIM905
CITYSCAPES = """road sidewalk building wall fence pole traffic-light traffic-sign vegetation terrain sky person rider
    car truck bus train motorcycle bicycle""".split()  # noqa: SIM905
CITYSCAPES_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)


class Convention(NamedTuple):
    """The names of a data set's values. It holds where a mask's path has the `sign`, and no value is unexplained."""

    owner: str
    sign: str
    names: dict[int, str]
    needed: frozenset[int] = frozenset()
    """Values without which a data set has only borrowed the layout."""


CONVENTIONS = (
    Convention("SegNet's CamVid", r"camvid|(train|val|test)annot/", dict(enumerate(CAMVID)), frozenset({0, 1, 3, 11})),
    Convention("Pascal VOC", r"voc20(0[7-9]|1[0-2]).*segmentationclass", dict(enumerate(VOC)), frozenset({15, 20})),
    Convention("Cityscapes", r"gt(fine|coarse)_labeltrainids", dict(enumerate(CITYSCAPES))),
    Convention(
        "Cityscapes",
        r"gt(fine|coarse)_labelids",
        dict.fromkeys(range(-1, 34), "void") | dict(zip(CITYSCAPES_IDS, CITYSCAPES, strict=True)),
    ),
    Convention("Oxford-IIIT Pet", "trimap", {1: "foreground", 2: "background", 3: "void"}, frozenset({1, 2})),
    Convention("ADE20K", r"(?<![a-z])ade(20k|challenge|_train|_val)", {0: "void"} | {n: str(n) for n in range(1, 151)}),
)


def find_convention(path: str, values: Collection[int]) -> Convention | None:
    for each in CONVENTIONS:
        if re.search(each.sign, path.lower()) and each.needed <= set(values) <= {*each.names, 255}:
            return each
    return None
