import numpy as np
import pytest

from kiteray.tasks import CLASSIFICATION


@pytest.mark.parametrize("classes", [2, 5])
def test_a_head_separates_separable_classes_despite_a_dead_feature(classes):
    labels = np.arange(100) % classes
    features = np.eye(8)[labels] + np.random.default_rng(0).normal(0, 0.05, (100, 8)) * (np.arange(8) < 7)
    head = CLASSIFICATION.fit_head(features[:60], labels[:60], features[60:80], labels[60:80])
    assert head.weight.shape == (classes, 8) and CLASSIFICATION.measure(head.outputs(features[80:]), labels[80:]) == 1
