"""Pictures of two coloured boxes on noise, labelled by masks or in YOLO's way."""

import numpy as np
from PIL import Image

SIZE = (96, 48)  # so wide that a centre crop would lose both boxes


def make_box_pairs(root, task, count=24):
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for number in range(count):
        generator = np.random.default_rng(number)
        pixels, mask = generator.integers(0, 90, (*SIZE[::-1], 3), np.uint8), np.zeros(SIZE[::-1], np.uint8)
        lines = []
        for kind, left in enumerate(generator.permutation([2, 70]) + generator.integers(0, 4, 2)):
            top = generator.integers(2, 22)
            pixels[top : top + 24, left : left + 20, kind], mask[top : top + 24, left : left + 20] = 255, kind + 1
            lines.append(f"{kind} {(left + 10) / 96} {(top + 12) / 48} {20 / 96} 0.5")
        Image.fromarray(pixels).save(root / f"images/{number}.png")
        if task == "segmentation":
            Image.fromarray(mask).save(root / f"labels/{number}.png")
        else:
            (root / f"labels/{number}.txt").write_text("\n".join(lines))
    (root / "classes.txt").write_text("<b>red</b>\ngreen\n")
    return root
