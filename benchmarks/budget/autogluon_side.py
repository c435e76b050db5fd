"""AutoGluon MultiModal on the plain script's checkpoint, at 112 px. It needs an environment of its own.

The budget counts from its start, and predicting the test folder is not part of it.

python benchmarks/budget/autogluon_side.py TRAIN_FOLDER TEST_FOLDER SECONDS
"""

import time

STARTED = time.monotonic()

import json  # noqa: E402
import sys  # noqa: E402
import tempfile  # noqa: E402
from pathlib import Path  # noqa: E402

import pandas as pd  # noqa: E402
from autogluon.multimodal import MultiModalPredictor  # noqa: E402

# Its own checkpoint and batches of 128 would leave two cores a handful of steps.
SETTINGS = {
    "model.timm_image.checkpoint_name": "convnext_tiny.fb_in22k_ft_in1k",
    "model.timm_image.image_size": 112,
    "env.batch_size": 32,
    "env.per_gpu_batch_size": 32,
    "env.num_workers": 0,
    "env.num_workers_inference": 0,
    "optim.lr": 4e-4,
    "optim.max_epochs": 8,  # about what six minutes allow on 1,000 images, so that its schedule ends
}


def read(folder: str) -> pd.DataFrame:
    return pd.DataFrame({"image": str(path), "label": path.parent.name} for path in sorted(Path(folder).glob("*/*")))


def main(train: str, test: str, seconds: float) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        predictor = MultiModalPredictor("label", "multiclass", path=f"{folder}/model", verbosity=0)
        predictor.fit(read(train), hyperparameters=SETTINGS, time_limit=int(STARTED + seconds - time.monotonic()))
        taken, unseen = time.monotonic() - STARTED, read(test)
        right = predictor.predict(unseen[["image"]]) == unseen["label"]
    choice = f"{SETTINGS['optim.max_epochs']} epochs at most"
    return {"accuracy": 100 * float(right.mean()), "seconds": taken, "choice": choice}


if __name__ == "__main__":
    print("\n" + json.dumps(main(sys.argv[1], sys.argv[2], float(sys.argv[3]))))
