import json
import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

import kiteray
from kiteray_cli.main import app
from photographs import TINTS, photograph, resaved, save_all
from scenes import make_boxes

QUICK = {"resolution": 32, "precision": "fp32", "address": "in-process"}
HOSTILE = "=1+1<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """Three tints in two splits, with one fault of each kind."""
    images = {
        f"{'test' if number >= 90 else 'train'}/{name}/{number}.png": photograph(number, tint=TINTS[name])
        for number in range(120)
        for name in [list(TINTS)[number % 3]]
    }
    images["train/red/again.jpg"] = resaved(images["train/red/0.png"].resize((60, 60)))
    images["test/red/leak.jpg"] = resaved(images["train/red/3.png"])
    images["train/green/twice.jpg"] = resaved(images["train/red/6.png"])
    images[f"train/green/{HOSTILE}.png"] = photograph(500, tint=TINTS["blue"])
    root = save_all(tmp_path_factory.mktemp("faulty"), images)
    shutil.copy(root / "train/red/6.png", root / "train/red/same.png")
    (root / "test/blue/empty.png").touch()
    return root


def paths(table, issue):
    return set(table.path[table.issue == issue])


def test_each_fault_is_found(faulty, tiny_cnn):
    before = sorted(faulty.rglob("*"))
    audit = kiteray.audit(faulty, tiny_cnn, **QUICK)
    table = audit.to_pandas()
    triple = {"train/red/6.png", "train/red/same.png", "train/green/twice.jpg"}
    sets = [{"train/red/0.png", "train/red/again.jpg"}, {"train/red/3.png", "test/red/leak.jpg"}, triple]
    found = table[table.issue == "near-copy"].groupby("group").path
    assert sorted(sorted(own) for _, own in found) == sorted(map(sorted, sets))
    assert paths(table, "copy-across-splits") == {"test/red/leak.jpg"}
    assert paths(table, "unreadable") == {"test/blue/empty.png"}
    assert paths(table, "conflicting-label") == triple and set(table.suggested[table.issue == "conflicting-label"]) == {
        "red"
    }
    doubts = table[table.issue == "doubtful-label"][:2]
    assert set(zip(doubts.path, doubts.label, doubts.suggested, strict=True)) == {
        ("train/green/twice.jpg", "green", "red"),
        (f"train/green/{HOSTILE}.png", "green", "blue"),
    }
    assert table.score.is_monotonic_decreasing and table.score.between(0, 1).all()
    assert (
        "Among 125 images" in str(audit) and "1 unreadable file" in str(audit) and sorted(faulty.rglob("*")) == before
    )


def test_one_split_can_be_audited_alone(faulty, tiny_cnn):
    audit = kiteray.audit(faulty, tiny_cnn, split="train", **QUICK)
    assert {finding.split for finding in audit.findings} == {"train"} and audit.counts["near-copy"] == 5


def test_the_command_writes_a_table_or_a_page(faulty, tiny_cnn, tmp_path):
    command = ["audit", "-t", str(faulty), "-m", tiny_cnn, "--resolution", "32", "--address", "in-process"]
    printed = json.loads(CliRunner().invoke(app, [*command, "--json", "-o", str(tmp_path / "a.csv")]).stdout)
    table = pd.read_csv(tmp_path / "a.csv")
    assert list(table.columns[:6]) == ["path", "issue", "label", "suggested", "score", "group"]
    assert table.path.tolist() == [finding["path"] for finding in printed["findings"]]
    assert CliRunner().invoke(app, [*command, "-o", str(tmp_path / "a.html")]).exit_code == 0
    page = (tmp_path / "a.html").read_text()
    assert page.count("data:image/jpeg") >= 14 and "&lt;img src=x" in page and "<img src=x" not in page


def test_an_output_that_cannot_be_written_is_refused_first(tmp_path):
    with pytest.raises(kiteray.InputError, match="must end in"):
        kiteray.audit(tmp_path / "nowhere", output=tmp_path / "audit.txt")


def test_clean_data_has_no_findings(tiny_cnn, tmp_path):
    names = list(TINTS) * 20
    images = [photograph(number, tint=TINTS[name]) for number, name in enumerate(names)]
    audit = kiteray.audit((images, names), tiny_cnn, output=tmp_path / "a.csv", **QUICK)
    assert "found nothing" in str(audit) and pd.read_csv(tmp_path / "a.csv").empty


def test_boxes_are_audited_without_a_model(tmp_path):
    root = make_boxes(tmp_path / "boxes", 24)
    first, second, third, *_ = sorted(root.rglob("*.png"))
    shutil.copy(first, second)
    third.write_bytes(b"")
    audit = kiteray.audit(root, "timm:no_such_model")
    assert audit.model is None and audit.counts["unreadable"] == 1
    assert {first.name, second.name} <= {
        each.path.split("/")[-1] for each in audit.findings if each.issue == "near-copy"
    }


@pytest.mark.usefixtures("engine")
def test_an_audit_runs_on_ray(faulty, tiny_cnn):
    assert kiteray.audit(faulty, tiny_cnn, resolution=32).counts["near-copy"] == 7
