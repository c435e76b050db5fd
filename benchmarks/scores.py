"""The signed KS distance against one argsort, and linear Kite's memory on many rows."""

import tracemalloc

import numpy as np
from timing import fastest

import kiteray

generator = np.random.default_rng(0)

features = np.maximum(generator.standard_normal((6000, 4096), dtype=np.float32), 0)  # half zeros, like ReLU's
labels = generator.permutation(6000) % 200
by_feature = np.ascontiguousarray(features.T)
ks, argsort, contiguous = fastest(
    lambda: kiteray.discriminativity(features, labels),
    lambda: np.argsort(features, axis=0),
    lambda: np.argsort(by_feature, axis=1),
)
print(f"signed KS, 6,000 × 4,096, 200 classes: {ks:.2f} s")
print(f"  {ks / argsort:.2f} times an argsort of that matrix; {ks / contiguous:.2f} times one of its transpose")

rows = 50_000
features, twins = generator.standard_normal((2, rows, 512), dtype=np.float32)
labels = generator.integers(100, size=rows)
tracemalloc.start()
[seconds] = fastest(lambda: kiteray.score("kite", features, labels, random_features=twins), rounds=1)
peak = tracemalloc.get_traced_memory()[1]
print(f"linear Kite, 50,000 × 512: {seconds:.1f} s, {peak / 1e6:.0f} MB, {peak / (8 * rows**2):.1%} of an n × n matrix")
