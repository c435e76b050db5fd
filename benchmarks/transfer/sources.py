"""Make the `sources` pool: ResNet-18, trained on from ImageNet on each data set at a rate that moves it far.

Checkpoints differ a little between machines, so a target's truths and scores must come from one set of them.
"""

import tempfile

from recipe import CHECKPOINTS, PARENT, POOLS, SOURCES, target_path
from safetensors.torch import save_file

import kiteray
from kiteray.execution.ray.allocator import keep_freed_memory
from kiteray.execution.session import IN_PROCESS

TRAINING = {
    "method": "full",
    "epochs": 10,
    "recipes": "gentle",
    "learning_rates": [1e-3],
    "max_images": 1000,
    "budget": "100h",
}


def make(source: str) -> None:
    settings = {"resolution": POOLS["sources"].resolution, "scores": "ta", "probe_size": 100}
    ranking = kiteray.rank(target_path(source), PARENT, squash=False, address=IN_PROCESS, **settings)
    with tempfile.TemporaryDirectory() as folder:
        verification = kiteray.verify(ranking, save=f"{folder}/winner.safetensors", address=IN_PROCESS, **TRAINING)
        trained = kiteray.load_classifier(verification.saved).requires_grad_(False)
    # The new head becomes the checkpoint's own classifier, which leep and nce read.
    head = dict(zip(("fc.weight", "fc.bias"), trained.head.as_one_layer(), strict=True))
    save_file(dict(trained.net.state_dict()) | head, CHECKPOINTS / f"{source}.safetensors")
    print(f"{source}: {verification.results[0].test_accuracy.value:.1%}", flush=True)


if __name__ == "__main__":
    keep_freed_memory()
    CHECKPOINTS.mkdir(exist_ok=True)
    for name in SOURCES:
        if not (CHECKPOINTS / f"{name}.safetensors").exists():
            make(name)
