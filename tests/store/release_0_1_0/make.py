"""How this folder was made, with the code of commit 20f3b39 and from this folder. It is never made again."""

import json
import os
import zipfile
from pathlib import Path

import kiteray
from samples import SHAPES, encoded, shape_image

MODELS = ["python:release_models:plain", "python:release_models:with_classifier"]
RANK = {"resolution": 32, "twins": 2, "precision": "fp32", "probe_size": 24, "scores": "all"}
VERIFY = {"method": "full", "epochs": 2, "learning_rates": [1e-3]}

os.environ["KITERAY_HOME"] = "home"
with zipfile.ZipFile("images.zip", "w") as archive:
    for shape in SHAPES:
        for number in range(16):
            image = shape_image(shape, number).resize((16, 16))
            archive.writestr(zipfile.ZipInfo(f"{shape}/{shape}{number}.png"), encoded(image))

with kiteray.session():
    verification = kiteray.verify(kiteray.rank("images.zip", MODELS, **RANK), **VERIFY)
classifier = kiteray.load_classifier(verification.saved, verification.results[0].model)
with zipfile.ZipFile("images.zip") as archive:
    images = {name: archive.read(name) for name in archive.namelist()[::8]}
expected = {
    "rank": {"target": "images.zip", "models": MODELS, **RANK},
    "verify": VERIFY,
    "results": [result.model_dump(mode="json") for result in verification.results],
    "predictions": dict(zip(images, classifier.predict(images.values()), strict=True)),
    "logits": classifier(classifier.preprocess(images.values())).tolist(),
}
Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")

for entry in Path("home/cache/memos").rglob("*.json"):  # a model's description names this machine's files
    if os.fsencode(Path.cwd()) in entry.read_bytes():
        entry.unlink()
