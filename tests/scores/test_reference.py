import json

import numpy as np
import pytest

import kiteray
from samples import SHARED, needs_shared

pytestmark = needs_shared
EXPECTED = json.loads((SHARED / "reference/expected.json").read_text()) if SHARED.is_dir() else []


@pytest.fixture(scope="module")
def arrays():
    return dict(np.load(SHARED / "reference/resnet18_cifar10.npz"))


@pytest.mark.parametrize("row", EXPECTED, ids=lambda row: f"{row['score']}{row['options'] or ''}")
def test_scores_match_the_reference(arrays, row):
    given = {name: arrays[name] for name in ("features", "labels", "random_features", "probabilities")}
    assert kiteray.score(row["score"], **given, **row["options"]) == pytest.approx(row["value"], rel=1e-4)


def test_signed_distances_match_the_reference(arrays):
    found = kiteray.discriminativity(arrays["features"], arrays["labels"])
    np.testing.assert_allclose(found.distance, arrays["signed_ks"], atol=1e-12)
