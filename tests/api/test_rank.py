import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from typer.testing import CliRunner

import factories
import kiteray
from kiteray.execution.ray.ray_executor import RayExecutor
from kiteray.progress import Observer
from kiteray.scores import cost
from kiteray.scores.table import DEFAULT_SCORES, SCORES
from kiteray.text import chance
from kiteray_cli.main import app
from samples import QUICK, encoded, make_timm_weights, rows_of, shape_image, values_of

pytestmark = pytest.mark.usefixtures("engine")
PASSES = 1 + QUICK["twins"]


@pytest.fixture(autouse=True)
def _factories_are_importable(monkeypatch):
    monkeypatch.chdir(Path(factories.__file__).parent)


def rank(target, models, **settings):
    return kiteray.rank(target, models, **QUICK | settings)


def test_a_ranking_has_every_default_score_with_its_interval(shapes, tiny_cnn, tiny_vit):
    ranking = rank(shapes, [tiny_cnn, tiny_vit])
    first, second = ranking.ranking
    assert (ranking.best, first.rank, second.rank) == (first.model, 1, 2)
    assert ranking.sort_by == "overall" and first.scores["overall"].value > second.scores["overall"].value
    assert first.p_best + second.p_best == pytest.approx(1)
    for row in ranking.ranking:
        assert tuple(row.scores) == DEFAULT_SCORES
        assert all(score.low <= score.value <= score.high and score.low < score.high for score in row.scores.values())
        assert row.scores["kite"].value == pytest.approx(row.scores["ta"].value / row.scores["ra"].value)
    assert (ranking.target.classes["circle"], ranking.work.images_forwarded) == (12, 2 * 36 * PASSES)
    assert kiteray.load_run(ranking.run_id) == ranking
    assert first.model in ranking.recommendation


def test_photographs_decoded_once_for_several_models_score_as_for_each_alone(tiny_cnn, tiny_vit, tmp_path, monkeypatch):
    labels = ["circle", "square"] * 4
    photographs = [encoded(shape_image(shape, number, (1100, 1030)), "JPEG") for number, shape in enumerate(labels)]
    settings, tasks = {"resolution": None, "scores": ["ta", "ra"]}, []
    decode = RayExecutor._decode
    monkeypatch.setattr(RayExecutor, "_decode", lambda *args: tasks.append(len(args[-1])) or decode(*args))
    together = values_of(rank((photographs, labels), [tiny_cnn, tiny_vit], **settings))
    assert len(tasks) == 1 and tasks.pop() > 1
    monkeypatch.setenv("KITERAY_HOME", str(tmp_path / "other"))
    monkeypatch.setattr("kiteray.execution.ray.shared_pixels.KEPT_BYTES", 0)
    assert values_of(rank((photographs, labels), [tiny_cnn, tiny_vit], **settings)) == together
    assert set(tasks) == {1}


@torch.no_grad()
@pytest.mark.parametrize(("squash", "resizing"), [(False, {}), (None, {"crop_mode": "squash", "crop_pct": 1})])
def test_scores_are_those_of_the_models_own_features(shapes, squash, resizing):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"input_size": 64} | resizing)
    paths, labels = zip(*rows_of(shapes), strict=True)
    batch = torch.stack([transform(Image.open(shapes / path)) for path in paths])
    features, probabilities = (
        model.forward_head(model.forward_features(batch), pre_logits=True),
        model(batch).softmax(1),
    )
    names = ["ta", "ks", "probe", "leep", "heuristic"]
    [row] = rank(shapes, "resnet18.a1_in1k", resolution=64, squash=squash, scores=names).ranking
    for name in names:
        expected = kiteray.score(name, features, labels, probabilities=probabilities, depth=20, source_images=1_281_167)
        assert row.scores[name].value == pytest.approx(expected, abs=1e-4)


def test_nothing_is_computed_twice(shapes, tiny_cnn, tiny_vit, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")

    def forwarded(models, **settings):
        return rank(data, models, **settings).work.images_forwarded

    assert forwarded([tiny_cnn], scores="ta") == 36
    assert forwarded([tiny_cnn]) == 36 * QUICK["twins"]
    assert forwarded([tiny_cnn]) == 0
    assert forwarded([tiny_cnn, tiny_vit]) == 36 * PASSES
    shape_image("circle", 99).save(data / "circle/new.png")
    assert forwarded([tiny_cnn, tiny_vit]) == 2 * PASSES
    (data / "circle/new.png").rename(data / "square/relabelled.png")
    assert forwarded([tiny_cnn, tiny_vit], probe_size=20, scores=["logme", "hsic"], dims=8) == 0
    assert forwarded([tiny_cnn], scores="ta", precision="bf16") == 37
    assert forwarded([tiny_cnn], scores="ta", resolution=48) == 37


def test_new_weights_under_an_old_name_are_noticed_and_share_their_twins(shapes, tmp_path):
    name = f"test_resnet@{make_timm_weights(tmp_path / 'best.safetensors', 'test_resnet', seed=1)}"
    before = rank(shapes, name)
    make_timm_weights(tmp_path / "best.safetensors", "test_resnet", seed=2, num_classes=4)
    after = rank(shapes, name)
    assert after.work.images_forwarded == 36
    assert values_of(after) != values_of(before)


def test_the_same_weights_under_two_names_tie_and_cost_one(shapes, tiny_cnn, tmp_path):
    copy = shutil.copy(tiny_cnn.partition("@")[2], tmp_path / "copy.safetensors")
    ranking = rank(shapes, [tiny_cnn, f"test_resnet@{copy}"])
    assert [(row.tier, row.p_best) for row in ranking.ranking] == [(1, 0.5)] * 2
    assert ranking.work.images_forwarded == 36 * PASSES
    assert str(ranking).count("\n1= ") == 2 and "cannot tell it from" in ranking.recommendation


def test_damaged_cache_entries_are_recomputed(shapes, tiny_cnn, home):
    before = rank(shapes, tiny_cnn)
    for path in [*home.glob("cache/memos/*/*"), *home.glob("cache/looks/*/*"), next(home.glob("cache/features/*/*"))]:
        path.write_bytes(path.read_bytes()[:-30])
    after = rank(shapes, tiny_cnn)
    assert (values_of(after), after.work.images_forwarded) == (values_of(before), 36)


def test_features_that_are_pruned_or_garbled_before_they_are_scored_are_computed_again(shapes, tiny_cnn, home):
    class Vandal(Observer):
        def progress(self, stage, done, total):
            if not struck and (files := list(home.glob("cache/features/*/*.arrow"))):
                struck.extend(map(Path.unlink, files))

    struck = []
    pruned = rank(shapes, tiny_cnn, observer=Vandal())
    assert struck and pruned.work.images_forwarded > 36 * PASSES
    shutil.rmtree(home / "cache/memos")
    for path in home.glob("cache/features/*/*"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1  # in a vector, so the file still lists its images
        path.write_bytes(data)
    garbled = rank(shapes, tiny_cnn)
    assert (values_of(garbled), garbled.work.images_forwarded) == (values_of(pruned), 36 * PASSES)


def test_failures_are_listed_while_the_rest_are_ranked(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    (data / "circle/broken.jpg").write_bytes(b"\xff\xd8\xff")
    overflowing = torch.nn.Sequential(factories.small(), factories.Overflow())
    ranking = rank(data, ["python:factories:small", "resnet188", overflowing])
    assert [row.model for row in ranking.ranking] == ["python:factories:small"]
    reasons = {failure.model: failure.reason for failure in ranking.failed}
    assert "did you mean resnet18" in reasons["timm:resnet188"] and "NaN" in reasons["module:Sequential"]
    assert [item.path for item in ranking.target.skipped] == ["circle/broken.jpg"]
    with pytest.raises(kiteray.NothingRanked, match="resnet188"):
        rank(data, "resnet188")


def test_a_module_of_a_class_that_only_the_caller_can_import(shapes, monkeypatch, tmp_path):
    (tmp_path / "callers_nets.py").write_text("import torch\nclass Net(torch.nn.Conv2d): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    from callers_nets import Net

    assert rank(shapes, {"mine": Net(3, 4, 3)}, scores="ta").best == "module:mine"


def test_an_edited_factory_is_built_again(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for width in (4, 12):
        (tmp_path / "edited.py").write_text(f"import torch\ndef make(): return torch.nn.Conv2d(3, {width}, 3)\n")
        assert rank(shapes, "python:edited:make", scores="ta").ranking[0].width == width


@pytest.mark.filterwarnings("ignore")
def test_a_module_that_cannot_be_sent_fails_alone(shapes, tiny_cnn):
    ranking = rank(shapes, [tiny_cnn, torch.jit.script(factories.small())], scores="ta")
    assert ranking.best == tiny_cnn and "cannot be sent" in ranking.failed[0].reason


def test_all_scores_give_a_value_or_a_reason(shapes, tiny_cnn, tiny_vit):
    ranking = rank(
        shapes,
        [tiny_cnn, tiny_vit],
        scores="all",
        sort_by="leep",
        dims=8,
        reference_model=tiny_cnn,
        source_images={tiny_cnn: 5000},
    )
    cnn, vit = ranking.ranking
    assert set(cnn.scores) == SCORES.keys() - {"probe-offset"} and None not in [
        score.value for score in cnn.scores.values()
    ]
    assert cnn.scores["rsa"].value == pytest.approx(1)
    assert {name for name, score in vit.scores.items() if score.value is None and score.reason} == {
        "leep",
        "nce",
        "heuristic",
    }
    assert (vit.rank, vit.p_best) == (None, None)
    assert max(map(len, str(ranking).replace(tiny_cnn, "").replace(tiny_vit, "").splitlines())) <= 80


def test_lower_is_better_orders_upwards(shapes, tiny_cnn, tiny_vit):
    first, second = rank(shapes, [tiny_cnn, tiny_vit], scores=["ra", "ta"]).ranking
    assert first.scores["ra"].value < second.scores["ra"].value and first.p_best >= 0.5


def test_each_research_option_changes_ra(shapes, tiny_vit):
    variants = [
        {}, {"init": "he-uniform"}, {"init": "xavier-normal"}, {"init": "gaussian-noise"}, {"twins": 1}, {"dims": 4},
        {"twin_resolution": "full"}, {"twin_resolution": 32}, {"kernel": "gaussian"}, {"kernel": "laplacian"},
    ]  # fmt: skip
    runs = [rank(shapes, tiny_vit, scores="ra", resolution=96, **variant) for variant in variants]
    assert len({run.ranking[0].scores["ra"].value for run in runs}) == len(variants)
    assert runs[3].work.images_forwarded == 0
    assert "64 px" in runs[0].notes[0] and not runs[6].notes


def test_seeds_average_separate_probes(shapes, tiny_cnn):
    each = [values_of(rank(shapes, tiny_cnn, probe_size=18, seed=seed)) for seed in (3, 4)]
    assert each[0] != each[1]
    both = values_of(rank(shapes, tiny_cnn, probe_size=18, seed=3, seeds=2))
    assert both == pytest.approx({key: (each[0][key] + each[1][key]) / 2 for key in both})


def test_the_paper_preset_yields_to_given_settings(shapes):
    ranking = kiteray.rank(shapes, "python:factories:small", preset="paper", twins=1, probe_size=12)
    [row] = ranking.ranking
    assert (row.resolution, row.twin_resolution, row.precision) == (224, 224, "fp32")
    assert [ranking.settings[name] for name in ("seeds", "twins", "squash")] == [3, 1, True]
    options = ["--preset", "paper", "--crop", "--score", "ta", "--resolution", "32", "--json"]
    cropped = CliRunner().invoke(app, ["rank", "-t", str(shapes), "-m", "python:factories:small", *options])
    assert json.loads(cropped.stdout)["settings"]["squash"] is False


def test_inner_layers_are_ranked_as_candidates(shapes, tiny_cnn):
    ranking = rank(shapes, tiny_cnn, layers=True)
    by_layer = {row.layer: row for row in ranking.ranking}
    assert set(by_layer) == {None, "layer1.0", "layer2.0", "layer3.0"}
    assert by_layer["layer1.0"].parameters < by_layer["layer3.0"].parameters < by_layer[None].parameters
    assert by_layer[None].scores == rank(shapes, tiny_cnn).ranking[0].scores
    assert "cut after layer1.0" in str(ranking)


def test_two_images_a_class_give_scores_without_intervals(shapes, tiny_cnn, tiny_vit):
    ranking = rank(shapes, [tiny_cnn, tiny_vit], probe_size=6, sort_by="kite")
    score = ranking.ranking[0].scores["kite"]
    assert score.value > 0 and score.low is None and "4 sampled images" in score.reason
    assert ranking.ranking[0].p_best is None and "without intervals" in ranking.recommendation


def test_rare_classes_leave_the_others_their_intervals():
    labels = np.repeat(list("abcd"), [20, 20, 2, 3])
    images = np.random.default_rng(0).integers(256, size=(45, 32, 32, 3), dtype=np.uint8)
    models = [factories.small(), factories.small()]
    ranking = kiteray.rank((images, labels), models, scores=["probe", "ks", "gbc"], resolution=32, probe_size=10**30)
    assert [row.probe_size for row in ranking.ranking] == [45, 45] and not ranking.target.limits
    assert all(score.low < score.high for row in ranking.ranking for score in row.scores.values())
    assert sum(row.p_best for row in kiteray.load_run(ranking.run_id).ranking) == pytest.approx(1)


@pytest.mark.parametrize(
    ("task", "metric"),
    [("classes", None), ("regression", None), ("regression", "mae"), ("multi-label", None), ("multi-label", "map")],
)
def test_random_labels_of_any_kind_are_no_better_than_guessing(task, metric):
    generator = np.random.default_rng(0)
    images, values = generator.integers(256, size=(60, 32, 32, 3), dtype=np.uint8), generator.normal(size=(60, 3))
    labels = {"classes": np.arange(60) % 2, "regression": values[:, 0], "multi-label": (values > 0.8).astype(int)}
    settings = {"scores": "probe", "resolution": 32, "task": task, "metric": metric}
    ranking = kiteray.rank((images, labels[task]), [factories.small(), factories.small()], **settings)
    assert "No model's probe does better than guessing" in ranking.recommendation


def test_regression_multi_label_and_grouped_targets(shapes, tiny_cnn):
    frame = pd.DataFrame([(str(shapes / path), label) for path, label in rows_of(shapes)], columns=["path", "label"])
    frame["brightness"] = [np.asarray(Image.open(path)).mean() for path in frame.path]
    frame["tags"] = [["round"] if label == "circle" else ["straight", label] for label in frame.label]
    frame["patient"] = frame.index // 3
    for column, task in (("brightness", "regression"), ("tags", "multi-label")):
        ranking = rank(frame, tiny_cnn, label_column=column)
        scores = ranking.ranking[0].scores
        assert ranking.target.task == task and "needs classes" in scores["ks"].reason
        assert scores["probe"].low < scores["probe"].value < 1 and scores["kite"].value > 0
    plain, grouped = (rank(frame, tiny_cnn, group_column=group).ranking[0].scores for group in ("none", None))
    assert grouped["ta"].value == plain["ta"].value and grouped["probe"].value != plain["probe"].value


def test_limits_leave_models_out_before_their_weights_are_looked_for(shapes, tiny_vit):
    ranking = rank(shapes, [tiny_vit, "resnet18@absent.pt"], max_params=1e6)
    assert ([item.model for item in ranking.excluded], ranking.failed) == (["timm:resnet18@absent.pt"], [])


def test_the_plan_comes_first_and_progress_reaches_its_total(shapes, tiny_cnn):
    class Recorder(Observer):
        def plan(self, topic, text):
            events.append(topic)

        def progress(self, stage, done, total):
            events.append((stage, done, total))

    events = []
    rank(shapes, tiny_cnn, observer=Recorder())
    assert events[:4] == ["Target", "Models", "Device", "Download"]
    assert events[-1] == ("Ranking", pytest.approx(events[-1][2]), events[-1][2])


def test_results_are_saved_in_three_formats(shapes, tiny_cnn, tmp_path):
    ranking = rank(shapes, tiny_cnn)
    ranking.target.source = "=SUM(A1)"
    for suffix in ("json", "csv", "parquet"):
        ranking.save(tmp_path / f"run.{suffix}")
    assert json.loads((tmp_path / "run.json").read_text()) == ranking.model_dump(mode="json")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "run.parquet"), ranking.to_pandas().assign(format=1))
    sheet = pd.read_csv(tmp_path / "run.csv")
    assert (sheet.target[0], sheet.kite_low[0]) == ("'=SUM(A1)", pytest.approx(ranking.ranking[0].scores["kite"].low))


def test_a_lost_actor_costs_only_its_shard(shapes, tmp_path):
    module = factories.small()
    calm = rank(shapes, module, scores="ta")
    crashed = rank(shapes, torch.nn.Sequential(module, factories.Crash(tmp_path / "crashed")), scores="ta")
    assert (tmp_path / "crashed").exists()
    assert (values_of(crashed), crashed.work.images_forwarded) == (values_of(calm), 36)


def test_a_model_that_always_crashes_is_listed_as_failed(shapes, tiny_cnn):
    ranking = rank(shapes, [tiny_cnn, torch.nn.Sequential(factories.small(), factories.Crash())], scores="ta")
    assert ranking.best == tiny_cnn and "crashed its worker 3 times" in ranking.failed[0].reason


def test_float32_scores_do_not_depend_on_the_pool_the_batch_or_the_order(shapes, tiny_cnn, tiny_vit, home):
    first = rank(shapes, [tiny_cnn, tiny_vit])
    shutil.rmtree(home)
    second = rank(shapes, [tiny_vit, tiny_cnn], actors=1, batch_size=5)
    assert second.work.images_forwarded == first.work.images_forwarded
    assert values_of(second) == pytest.approx(values_of(first), abs=1e-4)
    assert [row.p_best for row in second.ranking] == pytest.approx([row.p_best for row in first.ranking], abs=1e-3)


def test_no_model_is_recommended_where_the_labels_cannot_be_learnt():
    images = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
    both_ways = np.concatenate([images, images]), [0] * 20 + [1] * 20
    both_ways[0][20:, 0, 0, 0] ^= 1  # so that they are not duplicates
    ranking = kiteray.rank(both_ways, [factories.small(), factories.small()], scores="probe", resolution=32)
    assert "No model's probe does better than guessing" in ranking.recommendation


def test_the_advice_agrees_with_the_table_and_suggests_only_what_can_be_run(shapes, tiny_cnn, tiny_vit):
    ranking = rank(shapes, [tiny_cnn, tiny_vit], scores="ta")

    advice = ranking.recommendation
    assert advice.startswith(f"Take {ranking.best}:") and chance(ranking.ranking[0].p_best) in advice
    assert str(ranking).endswith(f"\n  kiteray verify {ranking.run_id}")
    ranking.target.in_memory = True
    assert str(ranking).endswith(f"\n  kiteray.verify({ranking.run_id!r}, target=...)")


def test_scoring_in_pieces_gives_the_same_scores_and_counts_as_progress(shapes, tiny_cnn, home, monkeypatch):
    class Shares(kiteray.Observer):
        def progress(self, stage, done, total):
            if stage == "Ranking" and done:
                shares.append(round(done / total, 9))

    shares, expected = [], rank(shapes, tiny_cnn, scores="probe").ranking[0].scores
    shutil.rmtree(home / "cache/memos")
    monkeypatch.setattr(cost, "PIECE_GFLOPS", 0)
    ranking = rank(shapes, tiny_cnn, scores="probe", observer=Shares())
    assert (ranking.work.images_forwarded, ranking.ranking[0].scores) == (0, expected)
    assert shares == sorted(shares) and shares[-1] == 1 and np.diff([0, *shares]).max() < 0.2
