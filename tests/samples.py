"""Small real files and models for the tests."""

import io
import ipaddress
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image, ImageDraw

import kiteray
from kiteray.progress import Observer

SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference data is not beside the checkout")

SHAPES = ("circle", "square", "stripe")
KITERAY = [sys.executable, "-m", "kiteray_cli"]
QUICK = {"resolution": 32, "twin": "own", "twins": 2, "precision": "fp32"}

TRANSFORMER = {
    "hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 48,
    "image_size": 96, "patch_size": 16,
}  # fmt: skip
HF_FAMILIES = {
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]},
    "convnext": {"hidden_sizes": [8, 16, 20, 32], "depths": [1, 1, 1, 1]},
    "efficientnet": {"width_coefficient": 0.2, "depth_coefficient": 0.2, "hidden_dim": 256, "initializer_range": 0.5},
    "mobilenet_v2": {"depth_multiplier": 0.25, "initializer_range": 0.2},
    "vit": TRANSFORMER,
    "deit": TRANSFORMER,
    "swin": {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "image_size": 96, "window_size": 3},
    "beit": TRANSFORMER | {"use_relative_position_bias": True},
    "vit_mae": TRANSFORMER,
    "dinov2": TRANSFORMER,
    "dinov3_vit": TRANSFORMER | {"num_register_tokens": 2},
    "dinov3_convnext": {"hidden_sizes": [8, 16, 20, 32], "depths": [1, 1, 1, 1]},
    "clip": {
        "vision_config": TRANSFORMER,
        "text_config": {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1},
    },
    "siglip": {
        "vision_config": TRANSFORMER,
        "text_config": {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1},
    },
}


class Timekeeper(kiteray.Observer):
    """Moves the injected clock a day on when a line of the plan comes, or when a stage has `done` so much."""

    def __init__(self, clock, stage, done=0):
        self.clock, self.stage, self.done = clock, stage, done

    def plan(self, topic, text):
        self.progress(topic, 0, 0)

    def progress(self, stage, done, total):
        if stage == self.stage and done >= self.done:
            self.clock.now = 86_400


def shape_image(shape, number, size=(48, 40)):
    generator = np.random.default_rng([number, SHAPES.index(shape)])
    image = Image.fromarray(generator.integers(0, 90, (size[1], size[0], 3), dtype=np.uint8))
    x, y = generator.integers(4, 14, 2)
    colour = tuple(generator.integers(130, 256, 3).tolist())
    draw = ImageDraw.Draw(image)
    box = (0, y, size[0], y + 6) if shape == "stripe" else (x, y, x + 22, y + 22)
    (draw.ellipse if shape == "circle" else draw.rectangle)(box, fill=colour)
    return image


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def distinct_png(number):
    return encoded(Image.new("RGB", (8, 8), (number % 256, number // 256, 7)))


def write_files(root, paths):
    """A different small picture at each path."""
    for number, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(distinct_png(number))
    return root


def make_shapes(root, numbers=range(12)):
    for shape in SHAPES:
        (root / shape).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            shape_image(shape, number).save(root / shape / f"{shape}{number}.png")
    return root


def rows_of(folder):
    """The relative path and the label of each image in a folder of classes."""
    return [(path.relative_to(folder).as_posix(), path.parent.name) for path in sorted(folder.glob("*/*"))]


def make_timm_weights(path, architecture, seed=0, **options):
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    model = timm.create_model(architecture, **options)
    save_file(as_if_trained(model).state_dict(), path)
    return path


def as_if_trained(model):
    """Norms away from the identity and layer scales away from zero, so that every tensor matters."""
    import torch

    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point() and tensor.ndim == 1:
                tensor.uniform_(-0.1, 0.1) if name.endswith(("bias", "mean")) else tensor.uniform_(0.5, 1.2)
        if norms := [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]:
            for norm in norms:  # real statistics, or the signal fades before it reaches the features
                norm.momentum = 1
            model.train()(torch.randn(3, 3, 1, 1) + torch.randn(3, 3, 96, 96))
    return model.eval()


def make_hf_folder(folder, family, classifier=False):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **HF_FAMILIES[family])
    config.architectures = ["DeiTForImageClassification"] if classifier and family == "deit" else None
    kind = transformers.AutoModelForImageClassification if classifier else transformers.AutoModel
    as_if_trained(kind.from_config(config)).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 96, "width": 96}).save_pretrained(folder)
    return folder


def kiteray_command(*arguments, cwd=None, **environment):
    command = [*KITERAY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=cwd, env=os.environ | environment)


def free_ports(count):
    with ExitStack() as sockets:
        return [sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_until(condition, seconds=240, ignoring=()):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(ignoring):
            if condition():
                return
        assert time.monotonic() < deadline
        time.sleep(0.1)


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            living += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return living


def listens_on_loopback_alone(processes):
    hosts = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # Ray's idle workers come and go
            hosts |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
    return bool(hosts) and all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)


def values_of(ranking):
    return {(row.name, name): score.value for row in ranking.ranking for name, score in row.scores.items()}


def clustered(images=60, width=48, classes=4, seed=0):
    """Arguments for `kiteray.score` on which every score applies."""
    generator = np.random.default_rng(seed)
    labels = np.arange(images) % classes
    features = np.maximum(
        generator.normal(size=(images, width)) + generator.normal(size=(classes, width))[labels] / 3, 0
    )
    return {
        "features": features,
        "labels": labels,
        "random_features": features @ generator.normal(size=(width, 20)) + generator.normal(size=(images, 20)),
        "probabilities": generator.dirichlet(np.ones(7), images),
        "reference_features": generator.normal(size=(images, 9)) + labels[:, None],
    }


class Heard(Observer):
    """Keeps a run's plan and warnings."""

    def __init__(self):
        self.plans, self.warnings = [], []

    def plan(self, topic, text):
        self.plans.append((topic, text))

    def warn(self, text):
        self.warnings.append(text)


def holds(new, old):
    """Whether a document has all that an older one did. Later releases may add fields."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items() if key != "format")
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old
