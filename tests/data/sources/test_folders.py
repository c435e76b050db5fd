import io
import os
import shutil
import tarfile
import zipfile

import pandas as pd
import pytest

import kiteray
from kiteray.data import target
from kiteray.data.sources import archives
from kiteray.data.target import Target
from kiteray.settings import TargetSettings
from samples import distinct_png, write_files

PETS = [f"{label}/{number}.png" for label in ("cat", "dog") for number in range(2)]
TWO_EACH = {"cat": 2, "dog": 2}


@pytest.fixture(params=["folder", "zip", "gztar"])
def pack(request, tmp_path):
    """Lays files out as a folder or an archive, which must give the same result."""

    def pack(paths, prepare=lambda root: None):
        root = write_files(tmp_path / "data", paths)
        prepare(root)
        return root if request.param == "folder" else shutil.make_archive(root, request.param, root)

    return pack


def test_clutter_is_ignored_at_any_depth(pack):
    clutter = [
        ".ipynb_checkpoints/a.png",
        "cat/.ipynb_checkpoints/0.png",
        "__MACOSX/cat/0.png",
        "cat/._0.png",
        "dog/.DS_Store",
        "dog/Thumbs.db",
        "README.md",
    ]
    found = kiteray.inspect(pack(PETS + clutter))
    assert (found.classes, found.skipped, found.warnings, found.notes) == (TWO_EACH, [], [], [])


def test_any_image_suffix_is_read_and_other_files_are_noted(pack):
    found = kiteray.inspect(pack(["a/1.JPG", "a/2.JPEG", "a/deeper/3.tif", "b/4.webp", "b/5.avif", "b/6", "b/6.xml"]))
    assert found.classes == {"a": 3, "b": 3}
    assert found.notes == ["Ignored 1 files that are not images: .xml."]


@pytest.mark.parametrize("wrapper", ["", "pets/", "export/v2/"])
@pytest.mark.parametrize("names", [("train", "val", "test"), ("Train", "VALIDATION", "Testing")])
def test_splits_above_the_classes(pack, wrapper, names):
    data = pack([f"{wrapper}{split}/{path}" for split in names for path in PETS] + [f"{wrapper}{names[1]}/cat/9.png"])
    found = kiteray.inspect(data)
    assert (found.split, found.classes, found.splits) == ("train", TWO_EACH, {"train": 4, "val": 5, "test": 4})
    assert kiteray.inspect(data, split="Valid").classes == {"cat": 3, "dog": 2}
    assert kiteray.inspect(data, split="all").images == 13


@pytest.mark.parametrize(
    ("training", "other", "name"),
    [
        ("training_set", "test_set", "test"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
        ("train/train", "val", "val"),
        ("train", "holdout", "holdout"),
    ],
)
def test_splits_under_other_common_names(pack, training, other, name):
    found = kiteray.inspect(pack([f"{split}/{path}" for split in (training, other) for path in PETS]))
    assert (found.classes, found.splits, found.warnings) == (TWO_EACH, {"train": 4, name: 4}, [])


def test_a_class_that_holds_only_folders_is_warned_of(pack):
    found = kiteray.inspect(pack([f"pets/{path}" for path in PETS] + ["car/1.png", "car/2.png"]))
    assert found.classes == {"car": 2, "pets": 4} and "give pets as the target" in found.warnings[0]


@pytest.mark.parametrize(
    "damage", [lambda data, at: data[: at + 99], lambda data, at: data[:at] + b"?" + data[at + 1 :]]
)
def test_a_tar_with_a_damaged_header_does_not_lose_its_tail_in_silence(tmp_path, shapes, damage):
    path = tmp_path / shutil.make_archive(tmp_path / "data", "tar", shapes)
    with tarfile.open(path) as archive:
        path.write_bytes(damage(path.read_bytes(), archive.getmembers()[30].offset))
    with pytest.raises(kiteray.InputError, match="damaged"):
        kiteray.inspect(path)


def test_an_unlabelled_test_folder_is_not_a_class(pack):
    assert kiteray.inspect(pack([f"train/{path}" for path in PETS] + ["test/1.png", "test/2.png"])).classes == TWO_EACH


@pytest.mark.parametrize("others", [["car"], ["car", "ship"]])
def test_a_class_named_train_is_a_class(pack, others):
    found = kiteray.inspect(pack([f"{label}/test_{number}.png" for label in ["train", *others] for number in range(2)]))
    assert (found.split, set(found.classes)) == (None, {"train", *others})


def test_empty_and_single_classes_are_dropped_with_a_warning(pack):
    found = kiteray.inspect(pack([*PETS, "fox/0.png"], lambda root: (root / "owl").mkdir()))
    assert found.classes == TWO_EACH
    assert "fox" in found.warnings[0] and "owl" in found.warnings[1]


def test_labels_stay_text(pack):
    labels = ["007", "7", "NA", "Vo\u0308gel"]
    assert list(kiteray.inspect(pack([f"{label}/{n}.png" for label in labels for n in range(2)])).classes) == [
        "007",
        "7",
        "NA",
        "Vögel",
    ]


def test_damaged_files_and_duplicates_are_listed(pack):
    def spoil(root):
        (root / "cat/empty.jpg").touch()
        shutil.copy(root / "cat/0.png", root / "dog/copy.png")

    found = kiteray.inspect(pack(PETS, spoil))
    assert [(item.path, item.reason) for item in found.skipped] == [("cat/empty.jpg", "empty file")]
    assert [(same.paths, same.labels) for same in found.duplicates] == [(["cat/0.png", "dog/copy.png"], ["cat", "dog"])]
    assert (found.images, found.probe_size, found.sizes.largest) == (5, 4, (8, 8))
    assert any("conflicting labels" in warning for warning in found.warnings)


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["cat/1.png", "cat/2.png"], "only one class, 'cat'"),
        (["1.png", "2.png"], "no folders of classes"),
        (["train/1.png", "train/2.png", "test/1.png", "test/2.png"], "no folders of classes"),
        (["notes.md"], "holds no images"),
        ([f"{split}/{path}" for split in ("val", "test") for path in PETS], "no training split"),
    ],
)
def test_layouts_that_cannot_be_ranked_say_why(pack, paths, message):
    with pytest.raises(kiteray.InputError, match=message):
        kiteray.inspect(pack(paths))


def test_links_are_followed_once(tmp_path):
    root = write_files(tmp_path / "data", PETS[:2])
    (root / "dog").symlink_to(write_files(tmp_path / "elsewhere", ["3.png", "4.png"]))
    (root / "alias").symlink_to(root / "cat")
    (root / "cat/cycle").symlink_to(root)
    (root / "cat/parent").symlink_to(tmp_path)
    (root / "cat/loop.png").symlink_to("loop.png")
    os.mkfifo(root / "cat/pipe.png")
    found = kiteray.inspect(root)
    assert found.classes == TWO_EACH
    assert [item.path for item in found.skipped] == ["cat/loop.png", "cat/pipe.png"]


def test_a_name_that_is_not_text_is_still_read(tmp_path):
    root = write_files(tmp_path / "data", [*PETS, os.fsdecode(b"cat/caf\xe9.png")])
    assert '"cat":3' in kiteray.inspect(root).model_dump_json()


def test_listing_opens_no_file(tmp_path, monkeypatch):
    root = write_files(tmp_path / "data", PETS)
    monkeypatch.delattr("kiteray.store.location.Location.open")
    assert len(Target(root, TargetSettings()).usable()) == 4


def test_no_archive_member_is_written_anywhere(tmp_path):
    with tarfile.open(tmp_path / "data.tar", "w") as archive:
        for number, name in enumerate([*PETS, "../../cat/escape.png", "/dog/absolute.png"]):
            info = tarfile.TarInfo(name)
            info.size = len(distinct_png(number))
            archive.addfile(info, io.BytesIO(distinct_png(number)))
        link = tarfile.TarInfo("cat/link.png")
        link.type, link.linkname = (tarfile.SYMTYPE, str(write_files(tmp_path, ["outside.png"]) / "outside.png"))
        archive.addfile(link)
    found = kiteray.inspect(tmp_path / "data.tar")
    assert (found.classes, [item.path for item in found.skipped]) == ({"cat": 3, "dog": 3}, ["cat/link.png"])
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data.tar", "outside.png"]


def test_a_zip_made_with_backslashes(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for number, path in enumerate(PETS):
            archive.writestr(path.replace("/", "\\"), distinct_png(number))
    assert kiteray.inspect(tmp_path / "data.zip").classes == TWO_EACH


def test_an_archive_that_claims_to_expand_too_far_is_refused_unread(tmp_path):
    info = tarfile.TarInfo("cat/huge.png")
    info.size = 4 << 30
    (tmp_path / "bomb.tar").write_bytes(info.tobuf())
    with pytest.raises(kiteray.InputError, match="expands past its limit"):
        kiteray.inspect(tmp_path / "bomb.tar")


@pytest.mark.parametrize("format", ["zip", "gztar"])
def test_archives_past_the_member_limit_or_cut_short_are_refused(tmp_path, monkeypatch, shapes, format):
    path = tmp_path / shutil.make_archive(tmp_path / "data", format, shapes)
    with monkeypatch.context() as patch:
        patch.setattr(archives, "MAX_ARCHIVE_MEMBERS", 10)
        with pytest.raises(kiteray.InputError, match="limit of 10 members"):
            kiteray.inspect(path)
    for length in (50_000, 9, 0):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(kiteray.InputError, match="damaged"):
            kiteray.inspect(path)


def test_too_many_classes_are_refused_before_any_image_is_read(tmp_path):
    rows = "".join(f"{number}.png,c{number // 2}\n" for number in range(2 * target.MAX_CLASSES + 2))
    (tmp_path / "many.csv").write_text("path,label\n" + rows)
    with pytest.raises(kiteray.InputError, match="25,001 classes; the limit is 25,000"):
        kiteray.inspect(tmp_path / "many.csv")


def test_two_spellings_of_an_accent_are_one_class(pack):
    labels = ["V\u00f6gel", "Vo\u0308gel", "cat"]
    found = kiteray.inspect(pack([f"{label}/{index}{n}.png" for index, label in enumerate(labels) for n in range(2)]))
    assert found.classes == {"Vögel": 4, "cat": 2}


def test_images_need_no_extension(pack):
    assert kiteray.inspect(pack([path.removesuffix(".png") for path in PETS] + ["LICENSE"])).classes == TWO_EACH


def test_classes_that_mention_splits_stay_classes(pack):
    folders = ["train_station/in", "train_station/out", "test_tube", "beach"]
    found = kiteray.inspect(pack([f"{folder}/{number}.png" for folder in folders for number in range(2)]))
    assert found.classes == {"beach": 2, "test_tube": 2, "train_station": 4}


@pytest.mark.parametrize("folder", ["", "train/"])
def test_parquet_metadata_gives_the_labels_at_any_depth(pack, folder):
    files = [f"batch{batch}/{number}.png" for batch in range(2) for number in range(2)]
    metadata = pd.DataFrame({"file_name": files, "label": ["cat", "dog"] * 2})
    data = pack([folder + file for file in files], lambda root: metadata.to_parquet(root / folder / "metadata.parquet"))
    assert kiteray.inspect(data).classes == TWO_EACH
