"""How this folder was made, from this folder, with the code and the tests of commit 6bbadcc. It is never made again."""

import json
import os
import shutil
from pathlib import Path

import kiteray
from samples import make_shapes
from scenes import make_boxes, make_masks

MODEL = "python:factories:small"
QUICK = {"resolution": 48, "epochs": 1, "precision": "fp32", "address": "in-process", "thumbnails": False}

os.environ["KITERAY_HOME"] = "home"
targets = {
    "classes": make_shapes(Path("data/classes")),
    "masks": make_masks(Path("data/masks"), 24),
    "boxes": make_boxes(Path("data/boxes"), 24),
}
shutil.copy("data/boxes/images/0.png", "image.png")
expected = {}
for name, target in targets.items():
    run = kiteray.select(target, MODEL, save=f"{name}.safetensors", **QUICK)
    run.save(f"{name}.json")
    model = kiteray.load_classifier(f"{name}.safetensors", MODEL)
    outputs = model(model.preprocess(["image.png"]))
    first = (outputs[-1] if isinstance(outputs, tuple) else outputs).flatten()
    expected[name] = first[:: max(1, len(first) // 24)].tolist()
for suffix in ("csv", "json", "parquet"):
    kiteray.predict("classes.safetensors", "image.png", model=MODEL, output=f"predictions.{suffix}")
kiteray.export("classes.safetensors", output="classes.onnx", model=MODEL)
Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")

for folder in ("home", "data"):
    shutil.rmtree(folder)
for file in Path().glob("*.json"):  # they name the folder that they were made in
    file.write_text(file.read_text().replace(f"{Path.cwd()}/", ""))
