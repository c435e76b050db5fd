"""Flipped labels: how many are among the first tenth of the images that `audit` and cleanlab list.

    pip install cleanlab
    python labels.py FOLDER_OF_PARQUET

Both get the features of the audit's default model. cleanlab gets five-fold predictions of a logistic regression on
them, as its tutorials do. `accuracy` is that regression's on the true labels.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler
from targets import for_each_target, training_rows

import kiteray
from kiteray.execution.engine import Engine
from kiteray.execution.session import IN_PROCESS, Session
from kiteray.keys import digest
from kiteray.models.catalogue.zoos import AUDIT_MODEL, choose_one
from kiteray.models.info import FEATURES, Network
from kiteray.settings import ExtractionSettings

FLIPPED, LOOKED_AT, SEEDS = 0.05, 0.1, 3


def features_of(files: list[bytes]) -> np.ndarray:
    """The features that `audit` uses, which it then finds in the cache."""
    session, source = Session(), choose_one(AUDIT_MODEL)
    engine = Engine(session, ExtractionSettings(address=IN_PROCESS), kiteray.Observer())
    distinct = {digest(data): data for data in files}
    found = session.run(engine.features(source, Network(session.run(engine.info(source))), [FEATURES], distinct))
    session.close()
    rows = dict(zip(distinct, found[FEATURES], strict=True))
    return np.stack([rows[digest(data)] for data in files])


def probabilities(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    scaled = StandardScaler().fit_transform(features)
    search = LogisticRegressionCV(Cs=[0.003, 0.03, 0.3], cv=3, scoring="neg_log_loss", max_iter=300)
    return cross_val_predict(search, scaled, labels, cv=5, method="predict_proba")


def measure(file: Path) -> Iterator[dict]:
    rows = training_rows(file)
    true, count, features = pd.factorize(rows.label)[0], len(rows), features_of(list(rows.data))
    accuracy = np.mean(probabilities(features, true).argmax(axis=1) == true)
    for seed in range(SEEDS):
        generator, given, classes = np.random.default_rng(seed), true.copy(), true.max() + 1
        flipped = generator.choice(count, round(FLIPPED * count), replace=False)
        given[flipped] = (true[flipped] + generator.integers(1, classes, len(flipped))) % classes
        started = time.process_time()
        findings = kiteray.audit((list(rows.data), given), address=IN_PROCESS).findings
        between = time.process_time()
        predicted = probabilities(features, given)
        theirs = np.argsort(get_label_quality_scores(given, predicted))
        flagged = find_label_issues(given, predicted, n_jobs=1)
        ended = time.process_time()
        doubts = {int(each.path.split()[-1]): each.suggested for each in findings if each.issue == "doubtful-label"}
        first = round(LOOKED_AT * count)
        yield {
            "seed": seed,
            "accuracy": accuracy,
            "audit": np.isin(flipped, list(doubts)[:first]).mean(),
            "cleanlab": np.isin(flipped, theirs[:first]).mean(),
            "audit_listed": len(doubts) / count,
            "cleanlab_listed": flagged.mean(),
            "suggested_right": np.mean([doubts[row] == str(true[row]) for row in flipped if row in doubts]),
            "audit_seconds": between - started,
            "cleanlab_seconds": ended - between,
        }


if __name__ == "__main__":
    print(for_each_target("labels.csv", measure).drop(columns="seed").groupby("target").mean().round(3).to_string())
