"""ViT-B's forward pass against the best rate of a bare matrix product, on one core, as an actor runs it."""

import numpy as np
import torch
from timing import fastest

from kiteray.execution.ray.allocator import keep_freed_memory
from kiteray.models.catalogue.names import parse_name
from kiteray.models.describe import facts_of
from kiteray.models.devices import best_precision
from kiteray.models.forward.extraction import Forward
from kiteray.models.loaders import load

IMAGES, SIDES = 16, (1024, 2048, 3072)

torch.set_num_threads(1)
keep_freed_memory()
source = parse_name("hf:google/vit-base-patch16-224")
gflops = 2 * facts_of(source, None).gflops  # it counts a multiply-add as one
pixels = np.random.default_rng(0).integers(256, size=(IMAGES, 224, 224, 3), dtype=np.uint8)
for precision in dict.fromkeys((best_precision("cpu"), "fp32")):
    forward = Forward(load(source), "cpu", precision)
    squares = [torch.randn(side, side).to(torch.bfloat16 if precision == "bf16" else torch.float32) for side in SIDES]
    products = (lambda square=square: square @ square for square in squares)
    seconds, *bare = fastest(lambda forward=forward: forward(pixels), *products)
    rate, best = IMAGES * gflops / seconds, max(2e-9 * side**3 / own for side, own in zip(SIDES, bare, strict=True))
    print(f"{precision}: {rate:.0f} of {best:.0f} GFLOP/s, {rate / best:.0%}")
