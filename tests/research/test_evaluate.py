import pandas as pd
import pytest

import kiteray
from samples import SHARED, needs_shared

PUBLISHED = SHARED / "published"
TRUTH = "model,target,accuracy\na,x,90\nb,x,80\nc,x,70\nd,x,95\na,y,60\nb,y,50\nc,y,40\nd,y,30\n"
SCORES = "model,target,method,score\n" + "".join(
    f"timm:{model},x,{method},{value}\n"
    for method in ("ta", "RA")
    for model, value in zip("abcd", (4, 3, 2, 1), strict=True)
)


def evaluate(tmp_path, truth=TRUTH, scores=SCORES):
    (tmp_path / "truth.csv").write_text(truth)
    (tmp_path / "scores.csv").write_text(scores)
    return kiteray.evaluate(tmp_path / "truth.csv", scores=tmp_path / "scores.csv")


def test_regret_direction_and_the_static_order_on_a_case_worked_by_hand(tmp_path):
    found = {row.score: row for row in evaluate(tmp_path).by_target}
    assert {name: (row.regret, row.regret_top3) for name, row in found.items()} == {
        "ta": (5, 5),
        "RA": (0, 0),
        "static order": (5, 5),
    }
    assert found["RA"].pearson == pytest.approx(-found["ta"].pearson)


@pytest.mark.parametrize(
    "truth",
    [
        TRUTH.replace("0\n", "0%\n"),
        TRUTH.replace(",", ";").replace("0\n", "0,0\n"),
        TRUTH.replace("x,", "x,0.").replace("y,", "y,0."),
    ],
    ids=["percent signs", "decimal commas", "fractions"],
)
def test_accuracies_as_spreadsheets_write_them(tmp_path, truth):
    pd.testing.assert_frame_equal(evaluate(tmp_path, truth).to_pandas(), evaluate(tmp_path).to_pandas())


def test_a_score_that_lacks_the_best_model_pays_for_it(tmp_path):
    found = evaluate(tmp_path, scores=SCORES + "b,x,leep,2\nc,x,leep,1\n")
    assert next(row.regret for row in found.mean if row.score == "leep") == 15 and "leep lack" in found.notes[0]


def test_equal_scores_have_no_correlation_and_the_worst_regret(tmp_path):
    row = evaluate(tmp_path, scores="model,target,ta\na,x,1\nc,x,1\n").by_target[0]
    assert (row.pearson, row.weighted_tau, row.regret) == (None, None, 20)


@pytest.mark.parametrize(
    ("truth", "scores", "message"),
    [
        (TRUTH + "a,x,91\n", SCORES, "line 10: a second accuracy"),
        (TRUTH.replace("80", "eighty"), SCORES, "line 3: accuracy holds 'eighty'"),
        (TRUTH.replace("accuracy", "top1"), SCORES, "no column 'accuracy'"),
        (TRUTH, SCORES.replace(",x,", ",z,"), "no true accuracy for the target z"),
        (TRUTH.replace("y,", "y,0."), SCORES, "on y look like fractions"),
        (TRUTH, SCORES + "a,x,ta,9\n", "line 10: a second, different ta"),
    ],
    ids=range(6),
)
def test_unusable_tables_name_the_cause(tmp_path, truth, scores, message):
    with pytest.raises(kiteray.InputError, match=message):
        evaluate(tmp_path, truth, scores)


@needs_shared
def test_tllibs_published_figures():
    found = kiteray.evaluate(PUBLISHED / "truth_tllib_cnn.csv", scores=PUBLISHED / "scores_tllib.csv")
    hscore = {row.target: (row.pearson, row.weighted_tau) for row in found.by_target if row.score == "HScore"}
    assert hscore["cifar10"] == pytest.approx((0.839, 0.800), abs=5e-4)
    assert hscore["cifar100"] == pytest.approx((0.815, 0.775), abs=5e-4)


@needs_shared
def test_the_static_order_on_sfdas_benchmark():
    [static] = kiteray.evaluate(PUBLISHED / "truth_sfda_cnn.csv").mean
    assert (static.targets, static.weighted_tau) == (11, pytest.approx(0.837, abs=5e-4))


@needs_shared
def test_the_papers_threshold_regression():
    report = kiteray.fit_thresholds(table=PUBLISHED / "ks_thresholds.csv")
    assert (report.fit.r2_minus, report.fit.r2_plus) == pytest.approx((0.944, 0.962), abs=5e-4)
    assert (report.balanced_fit.r2_minus, report.balanced_fit.r2_plus) == pytest.approx((0.995, 0.997), abs=5e-4)
    assert report.fit.regression.plus == pytest.approx((-0.07162, 0.91416), abs=1e-4)


def test_a_target_whose_name_extends_another_is_its_own(tmp_path):
    found = evaluate(tmp_path, TRUTH.replace(",y,", ",x.small,"), SCORES.replace(",x,", ",runs/x.small.tar.gz,"))
    assert {row.score: row.regret for row in found.by_target} == {"ta": 0, "RA": 30, "static order": 30}
