import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kiteray
from kiteray.scores.table import IMAGE_SCORES, SCORES
from samples import clustered

seeds = st.integers(0, 10_000)
every_score = pytest.mark.parametrize("name", IMAGE_SCORES)
few = settings(max_examples=4)


def score(name, arrays, **options):
    return kiteray.score(name, **arrays, depth=9, source_images=1000, **options)


@pytest.mark.parametrize("name", sorted(IMAGE_SCORES.keys() - {"parc"}))
@few
@given(seed=seeds)
def test_row_order_changes_nothing(name, seed):
    arrays = clustered(seed=seed)
    order = np.random.default_rng(seed).permutation(60)
    assert score(name, {key: rows[order] for key, rows in arrays.items()}) == pytest.approx(score(name, arrays))


@given(seed=seeds)
def test_row_order_moves_parc_only_through_the_signs_of_components(seed):
    arrays = clustered(seed=seed)
    order = np.random.default_rng(seed).permutation(60)
    shuffled = {key: rows[order] for key, rows in arrays.items()}
    assert score("parc", shuffled) == pytest.approx(score("parc", arrays), abs=0.02)


@every_score
@few
@given(seed=seeds, names=st.permutations(["007", "NA", "Vögel", "7"]))
def test_label_names_change_nothing(name, seed, names):
    arrays = clustered(seed=seed)
    assert score(name, arrays | {"labels": np.array(names)[arrays["labels"]]}) == score(name, arrays)


@every_score
@few
@given(seed=seeds, scale=st.sampled_from([1e-9, 0.37, 1e9]))
def test_feature_scale_changes_only_hsic(name, seed, scale):
    arrays = clustered(seed=seed)
    expected = score(name, arrays) * (scale**2 if name == "hsic" else 1)
    assert score(name, arrays | {"features": arrays["features"] * scale}) == pytest.approx(expected, rel=1e-6, abs=0)


@every_score
@pytest.mark.parametrize(("width", "dims"), [(12, 32), (48, 32), (48, None), (200, 32)])
def test_dead_columns_only_dilute_the_shares_of_all_features(name, width, dims):
    arrays = clustered(width=width)
    padded = np.hstack([np.zeros((60, 150)), arrays["features"], np.full((60, 50), 0.1)])
    dilution = width / (width + 200) if name in ("ks-mean", "ks-share") else 1
    expected = score(name, arrays, dims=dims) * dilution
    assert score(name, arrays | {"features": padded}, dims=dims) == pytest.approx(expected)


@every_score
@given(
    seed=seeds,
    per_class=st.integers(1, 3),
    classes=st.integers(2, 4),
    width=st.sampled_from([1, 2, 300]),
    levels=st.sampled_from([1, 2, 1000]),
    dims=st.sampled_from([1, 32, None]),
    kernel=st.sampled_from(["linear", "gaussian", "laplacian"]),
)
def test_awkward_input_gives_a_number_or_a_reason(name, seed, per_class, classes, width, levels, dims, kernel):
    arrays = clustered(per_class * classes, width, classes, seed)
    arrays["features"] = np.random.default_rng(seed).integers(levels, size=arrays["features"].shape)
    try:
        value = score(name, arrays, dims=dims, kernel=kernel)
    except kiteray.NotApplicable as error:
        assert str(error) and "float64" not in str(error)
    else:
        low, high = SCORES[name].bounds
        assert math.isfinite(value) and low - 1e-9 <= value <= high + 1e-9


@pytest.mark.parametrize("name", sorted(IMAGE_SCORES.keys() - {"leep", "nce", "heuristic"}))
def test_constant_features_are_named(name):
    with pytest.raises(kiteray.NotApplicable, match="the same for every image"):
        score(name, clustered() | {"features": np.full((60, 5), 0.1)})
