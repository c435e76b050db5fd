"""How often an export, run in a process that never imports kiteray, gives the label that `predict` gives.

python benchmarks/exports.py PARQUET [CASE...]

Each case is a winner whose head `verify` fits to the file's training split. It is judged on the whole test split, and
each library resizes and crops the images itself.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from huggingface_hub import hf_hub_download

import kiteray
from kiteray.inference.export import standalone
from kiteray.tasks import TASKS

RESOLUTION, TRAINING_IMAGES = 112, 200
RESNET = "timm:resnet18.a1_in1k"
MODELS = [
    RESNET,
    "timm:mobilenetv3_small_100.lamb_in1k",
    "timm:efficientnet_b0.ra_in1k",
    "timm:convnext_tiny.fb_in22k_ft_in1k",
    "hf:microsoft/resnet-50",
    "hf:facebook/dinov2-small",
    "hf:facebook/detr-resnet-50",
    "hf:google/vit-base-patch16-224",
]
CASES = [*MODELS, "torchvision", "cut", "multi-label", "regression"]
PLAIN = """
import runpy, sys
import numpy as np
from PIL import Image

loader, export, output, *files = sys.argv[1:]
transform, model = runpy.run_path(loader)["load"](export)
if torch := sys.modules.get("torch"):
    torch.set_grad_enabled(False)
batches = ([transform(Image.open(file).convert("RGB")) for file in files[n : n + 32]] for n in range(0, len(files), 32))
np.save(output, np.concatenate([model((torch or np).stack(batch)) for batch in batches]))
assert "kiteray" not in sys.modules
"""


def train(case: str, rows: pd.DataFrame, file: Path) -> None:
    model, task, numbers = case if case in MODELS else RESNET, None, rows.label.factorize(sort=True)[0]
    if case == "torchvision":  # the same tensors as timm's
        model = f"torchvision:resnet18@{hf_hub_download('timm/resnet18.a1_in1k', 'model.safetensors')}"
    elif case == "multi-label":  # the bits of the class's number
        task, rows = case, rows.assign(label=[[f"bit {bit}" for bit in range(4) if n >> bit & 1] for n in numbers])
    elif case == "regression":
        task, rows = case, rows.assign(label=numbers * 10.0 + 1000)
    here: dict[str, Any] = {"address": "in-process", "precision": "fp32", "resolution": RESOLUTION, "task": task}
    ranking = kiteray.rank(rows, model, scores="probe", probe_size=TRAINING_IMAGES, layers=case == "cut", **here)
    ranking.ranking = [row for row in ranking.ranking if row.layer or case != "cut"]
    kiteray.verify(ranking, target=rows, method="linear", save=file, **here)


def agreement(exported: kiteray.Export, loader: Path, files: list[str], expected: list[Any]) -> str:
    outputs = Path(exported.path).with_name("outputs.npy")
    subprocess.run([sys.executable, "-c", PLAIN, loader, exported.path, outputs, *files], check=True)
    found = TASKS[exported.task].decode(np.load(outputs), exported.classes)
    if exported.task == "regression":
        return f"{np.mean(np.abs(np.subtract(found, expected)) <= np.std(expected) / 100):.1%}"
    return f"{np.mean([one == other for one, other in zip(found, expected, strict=True)]):.1%}"


def measure(winner: Path, files: list[str]) -> list[str]:
    expected = [row["label"] for row in kiteray.predict(winner, files).rows]
    graph, folder = (kiteray.export(winner, winner.with_name(name)) for name in ("model.onnx", "model"))
    in_onnx = agreement(graph, Path(standalone.__file__).with_name("with_onnxruntime.py"), files, expected)
    in_library = agreement(folder, loader := Path(folder.path, "load.py"), files, expected)
    if folder.library == "transformers":
        loader.write_text(loader.read_text().replace(', backend="pil"', ""))
        in_library += f" ({agreement(folder, loader, files, expected)})"
    return [in_onnx, folder.library, in_library]


def main(parquet: str, cases: list[str]) -> None:
    table = pd.read_parquet(parquet)
    training = table[table.split == "train"].sample(TRAINING_IMAGES, random_state=0)[["image", "label"]]
    with TemporaryDirectory() as scratch:
        files = []
        for number, image in enumerate(table[table.split == "test"].image):
            files.append(f"{scratch}/{number}.jpg")
            Path(files[-1]).write_bytes(image["bytes"])
        print(f"{len(files)} images at {RESOLUTION} px; in brackets, transformers' default backend\n")
        print("| winner | onnxruntime | folder for | that library |\n|---|--:|---|--:|")
        for case in cases:
            train(case, training, winner := Path(scratch, "winner.safetensors"))
            print(f"| {case} | {' | '.join(measure(winner, files))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:] or CASES) if sys.argv[1:] else sys.exit(__doc__)
