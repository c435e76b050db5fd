"""A segmentation set with more masks than its budget can open."""

from kiteray.data.target import Target
from kiteray.settings import TargetSettings, VerifySettings
from scenes import make_masks


def test_a_budget_opens_some_masks_says_so_and_a_larger_one_adds_to_them(tmp_path, monkeypatch):
    monkeypatch.setattr("kiteray.data.labels.dense.mask_sets.LEAST_OPENED", 5)
    monkeypatch.setattr("kiteray.data.labels.dense.mask_sets.SECONDS_A_PIXEL", 1e-4)
    root = make_masks(tmp_path / "data", 40)
    targets = [Target(root, each) for each in (VerifySettings(budget=60), VerifySettings(budget=120), TargetSettings())]
    few, more, everything = ({entry.path for entry in each.listing.entries} for each in targets)
    assert few < more < everything and len(everything) == 40
    summary = targets[0].summary(0)
    assert f"{40 - len(few)} pictures whose masks only a larger --budget" in summary.left_out[0]
    assert not summary.skipped and not targets[2].summary(0).left_out


def test_a_small_split_keeps_its_masks_beside_a_large_one(tmp_path, monkeypatch):
    monkeypatch.setattr("kiteray.data.labels.dense.mask_sets.LEAST_OPENED", 5)
    monkeypatch.setattr("kiteray.data.labels.dense.mask_sets.SECONDS_A_PIXEL", 1e-4)
    make_masks(tmp_path / "data/train", 40)
    make_masks(tmp_path / "data/test", 5)
    splits = Target(tmp_path / "data", VerifySettings(budget=60)).summary(0).splits
    assert splits["test"] == 5 <= splits["train"] < 40
