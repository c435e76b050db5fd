"""Features of whole data sets from two pools of small models, saved once, for coverage.py to cut into samples.

python benchmarks/transfer/large_samples.py
"""

import numpy as np
import sources
from extraction import Extraction
from recipe import CHECKPOINTS, POOLS, Pool, target_path

import kiteray
from kiteray.data.sampling import draw_samples
from kiteray.execution.ray.allocator import keep_freed_memory
from kiteray.models.info import Twin
from kiteray.pipeline.opening import open_target
from kiteray.settings import RankSettings

RESOLUTION = 64
TARGETS = ("cifar10", "flowers17", "neu_steel", "blood_pbc", "dtd10", "fashion-mnist")
MOST_IMAGES = 10_000
SOURCES = ("cifar10", "cifar100", "flowers17")
FAMILIES = ("resnet18", "mobilenetv3-small", "efficientnet-b0")
SMALL_POOLS = {
    "families": Pool(RESOLUTION, {name: POOLS["families"].models[name] for name in FAMILIES}),
    "sources": Pool(
        RESOLUTION, {f"from-{name}": POOLS["sources"].models[f"from-{name}"] for name in ("imagenet", *SOURCES)}
    ),
}


def load(target: str, pool: str) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """The labels, dealt round-robin over the classes, and each model's features with those of one twin."""
    with np.load(CHECKPOINTS / f"{target}-{pool}.npz") as saved:
        return saved["labels"], [(saved[name], saved[f"{name}-twin"]) for name in SMALL_POOLS[pool].candidates(target)]


def save(extraction: Extraction, target: str, pool: str) -> None:
    split = None if target == "fashion-mnist" else "all"
    [sample] = draw_samples(open_target(target_path(target), RankSettings(split=split)), MOST_IMAGES, [0])
    arrays = {"labels": sample.labels.values}
    for name, model in SMALL_POOLS[pool].candidates(target).items():
        arrays[name] = extraction.features(model, sample.files)
        arrays[f"{name}-twin"] = extraction.features(model.split("@")[0], sample.files, twin=Twin("he-normal", 0))
    np.savez(CHECKPOINTS / f"{target}-{pool}.npz", **arrays)


if __name__ == "__main__":
    keep_freed_memory()
    CHECKPOINTS.mkdir(exist_ok=True)
    with kiteray.session() as session:
        for pool in SMALL_POOLS:
            for name in SOURCES if pool == "sources" else ():
                if not (CHECKPOINTS / f"{name}.safetensors").exists():
                    sources.make(name)
            for target in TARGETS:
                if not (CHECKPOINTS / f"{target}-{pool}.npz").exists():
                    save(Extraction(session, RESOLUTION), target, pool)
                    print(target, pool, flush=True)
