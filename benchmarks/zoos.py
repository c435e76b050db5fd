"""Every member of every zoo, with random weights, through features, twins, layers, cuts and one training step.

python benchmarks/zoos.py RESULTS.jsonl [MODEL...]

Nothing is downloaded. A model that RESULTS.jsonl lists as working is skipped, so a run can be resumed.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import save_file

from kiteray.errors import ModelError, one_line
from kiteray.models.catalogue.names import ModelSource, parse_name
from kiteray.models.catalogue.zoos import ZOOS
from kiteray.models.describe import describe, open_network
from kiteray.models.info import FEATURES, InputConfig, ModelInfo, Network, Twin
from kiteray.models.loaders import load
from kiteray.models.twins import redraw
from kiteray.store.winners import sealed
from kiteray.tasks import CLASSIFICATION
from kiteray.tasks.base import HeadState
from kiteray.tasks.linear.fitted import FittedHead
from kiteray.training.recipes import Recipe
from kiteray.training.schedules import Images, Schedule, Stretch, TrainState
from kiteray.training.trainer import Trainer

SIZES = (32, 64, 96, 128, 224)
IMAGES = 2
# The zoos' Hugging Face members, as their libraries' config classes build them.
CONFIGS: dict[str, tuple[str, dict[str, Any]]] = {
    "hf:facebook/dinov2-small": ("Dinov2Model", {"hidden_size": 384, "num_attention_heads": 6}),
    "hf:facebook/dinov2-base": ("Dinov2Model", {}),
    "hf:google/vit-base-patch16-224": ("ViTForImageClassification", {}),
}


def with_random_weights(name: str, folder: Path) -> ModelSource:
    """Save random weights of a model's architecture, and return the source that loads them."""
    if name in CONFIGS:
        kind = getattr(transformers, CONFIGS[name][0])
        kind(kind.config_class(**CONFIGS[name][1])).save_pretrained(folder)
        transformers.ViTImageProcessor().save_pretrained(folder)
        return parse_name(f"hf:{folder}")
    net = load(parse_name(name), pretrained=False).net
    redraw(net, Twin("xavier-normal", 1))
    save_file({key: tensor.clone() for key, tensor in net.state_dict().items()}, folder / "weights.safetensors")
    return parse_name(f"{name}@{folder / 'weights.safetensors'}")


def at_smallest_size(source: ModelSource) -> ModelInfo:
    for size in SIZES[:-1]:
        with suppress(ModelError):
            return describe(source, InputConfig(size, precision="fp32", twin_resolution="full"), "cpu")
    return describe(source, InputConfig(SIZES[-1], precision="fp32", twin_resolution="full"), "cpu")


def exercise(source: ModelSource, folder: Path) -> dict[str, Any]:
    """Take a model through all that kiteray does with one, and raise if any of it goes wrong."""
    info = at_smallest_size(source)
    size, cuts = info.preprocessing.geometry.size, [output for output in info.extents if output != FEATURES]
    pixels = np.random.default_rng(0).integers(256, size=(IMAGES, size, size, 3), dtype=np.uint8)
    widths = {name: each.width for name, each in info.extents.items()} | info.layers
    assert cuts and info.layers, "it has no cuts or no layers"
    assert all(info.extents[cut].parameters < info.extents[FEATURES].parameters for cut in cuts), "a cut saves nothing"
    own = open_network(source, Network(info), "cpu")(pixels, list(widths))
    assert {name: rows.shape[1] for name, rows in own.items()} == widths, "an output has another width"
    twin = open_network(source, Network(info, Twin("he-normal", 0)), "cpu")(pixels, list(info.extents))
    assert all(np.ptp(rows, axis=0).any() for rows in twin.values()), "the twin cannot tell images apart"

    head = FittedHead.untrained(own[FEATURES], IMAGES)._replace(weight=np.eye(IMAGES, widths[FEATURES]))
    trainer = Trainer(source, TrainState(info, None, CLASSIFICATION, HeadState(IMAGES, head.to_bytes())), "cpu")
    schedule = Schedule(Recipe("gentle", 1e-4), seed=0, augmentation="none")
    images, stretch = Images(np.arange(IMAGES), np.arange(IMAGES)), Stretch(np.arange(IMAGES)[None])
    before, segment = (
        trainer.examine(pixels, images).outputs,
        trainer.train(schedule, stretch, pixels, images, images, {}),
    )
    assert segment.checkpoint and np.isfinite(segment.outputs).all(), "training diverged"
    assert not np.array_equal(segment.outputs, before), "training changed nothing"

    about = {"model": source.name, "layer": None, "classes": ["a", "b"]}
    about |= {"folder": source.path if source.loader == "hf" else None, "pixel_range": None}
    (folder / "winner.safetensors").write_bytes(sealed(trainer.export(about), {}, {}))
    load(parse_name(str(folder / "winner.safetensors")))  # which checks the outputs that were saved
    return {"size": size, "width": widths[FEATURES], "layers": len(info.layers), "cuts": cuts}


def main(results: Path, names: list[str]) -> int:
    names = names or list(dict.fromkeys(name for zoo in ZOOS.values() for name in zoo))
    earlier = map(json.loads, results.read_text().splitlines()) if results.exists() else ()
    working = {row["model"] for row in earlier if "error" not in row}
    for name in (name for name in names if name not in working):
        torch.manual_seed(0)
        with TemporaryDirectory() as weights, TemporaryDirectory() as scratch:
            try:
                row = exercise(with_random_weights(name, Path(weights)), Path(scratch))
                working.add(name)
            except Exception as error:  # the other models are still worth running
                row = {"error": one_line(error)}
        with results.open("a") as file:
            print(line := json.dumps({"model": name, **row}), file=file)
        print(line, flush=True)
    print(f"{len(working & set(names))} of {len(names)} work")
    return int(not working >= set(names))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] else __doc__)
