"""Add to whole_runs.csv what `select` reaches with its defaults, and what a plain reference does in the same time.

python benchmarks/dense/whole_runs.py MINUTES [TARGET]... [--alone]

Both are judged on the test pictures of `select`, and the reference trains the winner's checkpoint on all the others.
It needs segmentation-models-pytorch. Nothing else may run meanwhile.
"""

import argparse
import io
import os
import tempfile
from itertools import compress

import numpy as np
from cases import RESOLUTION, TARGETS, WHOLE_RUNS, append, lacking, open_holdout, target_path
from measures import iou_by_class, precision_by_class
from PIL import Image, ImageOps
from reference import train_and_predict

import kiteray
from kiteray.data.holdout import Part

MEASURES = {"segmentation": iou_by_class, "detection": precision_by_class}


def predictions_of(model, task: str, images: list) -> list:
    if task == "segmentation":
        return model.predict(images)
    model.threshold, corners = 0.001, ("x_min", "y_min", "x_max", "y_max")
    return [
        [
            (
                *np.divide([box[name] for name in corners], image.size * 2),
                box["probability"],
                model.classes.index(box["label"]),
            )
            for box in boxes
        ]
        for image, boxes in zip(images, model.predict(images), strict=True)
    ]


def measure(target: str, minutes: float, is_alone: bool) -> dict:
    run = kiteray.select(target_path(target), budget=60 * minutes)
    trained, every = run.verification, Part.joined(open_holdout(target, RESOLUTION)[0].parts)
    winner, task, tested = trained.results[0], trained.task, {each.path for each in trained.predictions}
    print(trained.spent, *trained.trials, *trained.notes, sep="\n")
    is_test = np.array([entry.path in tested for entry in every.entries.values()])
    images = [ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB") for data in every.files.values()]
    test_images, truth = list(compress(images, is_test)), every.labels[is_test]
    own = 100 * MEASURES[task](predictions_of(run.model, task, test_images), truth)
    row = {"select": own.mean(), "worst_class": own.min(), "claimed": 100 * winner.test_accuracy.value, "plain": None}
    if not is_alone:
        training = list(compress(images, ~is_test)), every.labels[~is_test]
        found = train_and_predict(winner.model.removeprefix("timm:"), task, *training, test_images, 60 * minutes)
        row["plain"] = 100 * MEASURES[task](found, truth).mean()
    chosen = winner.model_dump(include={"model", "resolution", "recipe", "epochs"})
    return row | chosen | {"test_pictures": len(truth), "seconds": trained.seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("minutes", type=float)
    parser.add_argument("targets", nargs="*", default=TARGETS)
    parser.add_argument("--alone", action="store_true", help="leave out the reference")
    given = parser.parse_args()
    for case in lacking(WHOLE_RUNS, [{"target": each, "minutes": given.minutes} for each in given.targets]):
        with tempfile.TemporaryDirectory() as os.environ["KITERAY_HOME"]:
            append(WHOLE_RUNS, [row := case | measure(case["target"], given.minutes, given.alone)])
        print(row, flush=True)
