"""How this folder's winners were made, from this folder and with tests/ on the path. They are never made again."""

import json
from pathlib import Path

import pandas as pd

import kiteray
from samples import SHAPES, shape_image

MODEL = "python:factories:small"
IMAGES = [shape_image(shape, number) for number in range(12) for shape in SHAPES]
LABELS = {
    "multi-label": [["round"], ["cornered"], ["cornered", "wide"]] * 12,
    "regression": [[1000.0, -0.1], [1040.0, 0.3], [1100.0, 0.2]] * 12,
}

expected = {}
for task, labels in LABELS.items():
    rows = pd.DataFrame({"image": IMAGES, "label": labels})
    ranking = kiteray.rank(rows, MODEL, task=task, scores="probe", resolution=32, address="in-process")
    kiteray.verify(ranking, target=rows, method="full", epochs=2, save=f"{task}.safetensors", address="in-process")
    expected[task] = kiteray.load_classifier(f"{task}.safetensors", MODEL).predict(IMAGES[:3])
Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
