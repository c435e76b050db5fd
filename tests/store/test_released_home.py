"""A home folder that release 0.1.0 filled by a real `rank` and `verify`. release_0_1_0/make.py shows how."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import kiteray
from kiteray.scores import table
from samples import values_of

RELEASE = Path(__file__).with_name("release_0_1_0")
EXPECTED = json.loads((RELEASE / "expected.json").read_bytes())
[RUN] = (RELEASE / "home/runs").iterdir()
# At 16 px some of its stripes are near-copies, which the halves of `logistic` now keep together.
UNREVISED = [
    name for name, score in table.IMAGE_SCORES.items() if score.revision == 1 and name not in ("logistic", "overall")
]
SCORES = {
    (row["model"], name): score["value"]
    for row in json.loads(RUN.read_bytes())["ranking"]
    for name, score in row["scores"].items()
    if score["value"] is not None and name in UNREVISED
}


def scores_of(ranking):
    return {key: value for key, value in values_of(ranking).items() if value is not None and key[1] in UNREVISED}


@pytest.fixture(autouse=True)
def stored(home, monkeypatch):
    monkeypatch.chdir(RELEASE)  # the run names its images and its models from there
    return shutil.copytree(RELEASE / "home", home)


def test_the_winner_predicts_what_it_did(stored):
    [winner] = (stored / "winners").iterdir()
    classifier = kiteray.load_classifier(winner, EXPECTED["results"][0]["model"])
    with zipfile.ZipFile("images.zip") as archive:
        images = list(map(archive.read, EXPECTED["predictions"]))
    assert classifier.predict(images) == list(EXPECTED["predictions"].values())
    np.testing.assert_allclose(classifier(classifier.preprocess(images)).detach(), EXPECTED["logits"], atol=1e-3)


def test_the_releases_cache_changes_no_score(engine):
    assert scores_of(kiteray.rank(**EXPECTED["rank"], squash=False, twin="own")) == pytest.approx(SCORES, rel=1e-3)


def test_the_run_is_verified_without_the_results_of_the_releases_recipe(engine):
    verification = kiteray.verify(RUN.stem, **EXPECTED["verify"])
    assert verification.steps >= sum(trial.rounds[-1].steps for trial in verification.trials) > 0
    assert {each.model: each.head_test_accuracy for each in verification.results} == {
        each["model"]: each["head_test_accuracy"] for each in EXPECTED["results"]
    }


def test_an_empty_cache_gives_the_releases_scores(engine, stored):
    shutil.rmtree(stored / "cache")
    ranking = kiteray.rank(**EXPECTED["rank"], squash=False, twin="own")
    assert ranking.work.images_forwarded == 144  # 24 images through two models and two twins of each
    assert scores_of(ranking) == pytest.approx(SCORES, rel=1e-3)
