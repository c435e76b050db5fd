import numpy as np
import pytest
import torch

from kiteray.tasks import CLASSIFICATION
from kiteray.tasks.base import Encoding


@pytest.mark.parametrize("classes", [2, 5])
def test_a_head_separates_separable_classes_despite_a_dead_feature(classes):
    labels = np.arange(100) % classes
    features = np.eye(8)[labels] + np.random.default_rng(0).normal(0, 0.05, (100, 8)) * (np.arange(8) < 7)
    head = CLASSIFICATION.fit_head(features[:60], labels[:60], features[60:80], labels[60:80])
    assert head.weight.shape == (classes, 8) and CLASSIFICATION.measure(head.outputs(features[80:]), labels[80:]) == 1


def test_a_head_for_thousands_of_classes_is_right_and_knows_it():
    generator, classes = np.random.default_rng(0), 2000
    means, labels = generator.normal(size=(classes, 64)), np.arange(5 * classes) % classes
    features = means[labels] + generator.normal(0, 0.8, (len(labels), 64))
    head = CLASSIFICATION.fit_head(features[:8000], labels[:8000], features[8000:8200], labels[8000:8200])
    outputs = head.outputs(features[9000:])
    assert CLASSIFICATION.measure(outputs, labels[9000:]) > 0.97 and np.mean(CLASSIFICATION.confidence(outputs)) > 0.8


def test_smoothed_labels_do_not_make_a_rare_class_the_usual_answer():
    task = CLASSIFICATION.judged_by("balanced-accuracy", Encoding(list("abc")), np.repeat([0, 1, 2], [5000, 5000, 5]))
    outputs = torch.zeros(1, 3, requires_grad=True)
    optimiser = torch.optim.Adam([outputs], 0.1)
    for _ in range(300):
        optimiser.zero_grad()
        task.loss(outputs, torch.tensor([0])).sum().backward()
        optimiser.step()
    assert outputs.argmax() == 0


@pytest.mark.parametrize("classes", [2, 5, 120])
def test_retraining_halves_the_errors_of_a_head_whose_features_have_moved(classes):
    generator, labels = np.random.default_rng(0), np.arange(20 * classes) % classes
    means, moves = generator.normal(size=(2, classes, 64))
    before, after = (50 + each[labels] + generator.normal(size=(len(labels), 64)) for each in (means, moves))
    half = len(labels) // 2
    lagging = CLASSIFICATION.fit_head(before[:half], labels[:half], before[half:], labels[half:])
    retrained = CLASSIFICATION.retrain_head(lagging, after[:half], labels[:half])
    own, new = (CLASSIFICATION.measure(each.outputs(after[half:]), labels[half:]) for each in (lagging, retrained))
    assert 1 - new < (1 - own) / 2


def test_a_retrained_head_keeps_the_balance_that_the_metric_asks_for():
    generator, counts = np.random.default_rng(0), [2000, 100]
    labels = np.repeat([0, 1], counts)
    task = CLASSIFICATION.judged_by("balanced-accuracy", Encoding(list("ab")), labels)
    features = 5 + 2 * labels[:, None] * np.eye(4)[0] + generator.normal(size=(len(labels), 4))
    head = task.retrain_head(task.fit_head(features, labels, features, labels), features, labels)
    recall = task.counts(head.outputs(features), labels).recall
    assert recall.min() > 0.75 and np.ptp(recall) < 0.1
