import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kiteray
from kiteray.data.target import Target
from kiteray.settings import TargetSettings
from samples import distinct_png, rows_of, write_files

LABELS = ["007", "007", "NA", "NA", "Vögel", "Vögel"]
ROWS = [(f"img/{number}.png", label) for number, label in enumerate(LABELS)]
CLASSES = {"007": 2, "NA": 2, "Vögel": 2}


def lines(pattern):
    return "".join(pattern.format(*row, number) for number, row in enumerate(ROWS))


CLEAN = "path,label\n" + lines("{},{}\n")


@pytest.fixture
def manifest(tmp_path):
    write_files(tmp_path, [path for path, _ in ROWS])

    def write(content, name="labels.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def labels_of(path, **settings):
    opened = Target(path, TargetSettings.of(settings))
    return opened.task.name, [entry.label for entry in opened.listing.entries]


def column(values, heading="label"):
    return f"path;{heading}\n" + "".join(f"{path};{value}\n" for (path, _), value in zip(ROWS, values, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Birds, seen in 2024\n,\n".replace("Birds, seen in 2024", '"Birds, seen in 2024",') + CLEAN + ",\n\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        "File Name,CLASS\n" + lines('"{}","{}"\n'),
        ",picture,bird\n" + lines("{2},{0},{1}\n"),
        "label,notes,path\n" + lines('{1},"two\nlines, or so, or more",{0}\n'),
        CLEAN + "path,label\n",
        "Exported,2024-05-01\n" + CLEAN,
        "id,breed\n" + lines("{2},{1}\n"),
        lines("{},{}\n"),
        lines("{2}\t{1}\n"),
        lines("{1},{0}\n"),
        lines("{} {}\n"),
        CLEAN.replace("img/", ""),
        CLEAN.replace("img/", "C:\\Users\\ann\\pictures\\"),
        CLEAN.replace(".png", ".JPG"),
    ],
    ids=range(23),
)
def test_tables_as_spreadsheets_save_them(manifest, content):
    found = kiteray.inspect(manifest(content))
    assert (found.classes, found.skipped) == (CLASSES, [])


def test_json_lines(manifest):
    content = "".join(json.dumps({"image": path, "label": label}) + "\n" for path, label in ROWS)
    assert kiteray.inspect(manifest(content, "labels.jsonl")).classes == CLASSES


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (CLEAN.encode("cp1252"), {}, "line 6: not UTF-8"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        ("path,bird,site\n" + lines("{},{},x\n"), {}, "--label-column: bird, site"),
        ("photo,mask,label\n" + lines("{0},{0},{1}\n"), {}, "--image-column: photo, mask"),
        (CLEAN, {"label_column": "lable"}, "did you mean label"),
        (CLEAN + "img/0.png,red,kite\n", {}, "line 8: 3 cells"),
        (CLEAN.replace("NA", '"NA', 1), {}, "quotation mark"),
        ("path,label,label\n" + lines("{0},{1},{1}\n"), {}, "two columns are named 'label'"),
        ("path,label\n", {}, "has no rows"),
        (CLEAN.replace("img/", "other/x"), {}, "--image-root"),
        ("path,label,who\n" + lines("{},{},\n"), {"group_column": "who"}, "line 2: who is empty"),
        (column(["1,234", "2,500", "900", "1", "2", "3"]), {"task": "regression"}, "line 2: label holds '1,234'"),
    ],
    ids=range(12),
)
def test_unclear_tables_name_the_cause(manifest, content, settings, message):
    with pytest.raises(kiteray.InputError, match=message):
        kiteray.inspect(manifest(content), **settings)


def test_columns_and_the_image_root_can_be_named(manifest, tmp_path):
    content = "photo,mask,bird,site,Split\n" + lines("{2}.png,m{2}.png,{1},s{2},Train\n") + "0.png,m.png,NA,s,test\n"
    found = kiteray.inspect(
        manifest(content), image_column="photo", label_column="bird", group_column="site", image_root=tmp_path / "img"
    )
    assert (found.classes, found.splits, found.groups) == (CLASSES, {"train": 6, "test": 1}, 6)


def test_rows_without_a_file_or_a_label_are_listed(manifest):
    found = kiteray.inspect(manifest(CLEAN + "img/gone.png,NA\nimg/0.png,\n"))
    assert {(item.path, item.reason) for item in found.skipped} == {
        ("img/gone.png", "no such file"),
        ("img/0.png", "no label"),
    }


@pytest.mark.parametrize("point", ".,")
def test_measurements_make_a_regression(manifest, point):
    values = ["1.5", "-2.25", "3", "0.125", "", "12.5"]
    found = labels_of(manifest(column([value.replace(".", point) for value in values])))
    assert found == ("regression", [(1.5,), (-2.25,), (3,), (0.125,), None, (12.5,)])


def test_numbers_as_a_spreadsheet_formats_them(manifest):
    assert labels_of(manifest(column(["1.5%", "−2.5%", "#N/A", "4%", "5%", "6%"])))[1][:3] == [(1.5,), (-2.5,), None]


def test_a_guessed_label_column_is_named_and_empty_paths_give_their_line(manifest):
    found = kiteray.inspect(manifest("path,label,site\n" + lines("{},{},x\n") + ",NA,x\n,NA,x\n"))
    assert "the column label" in found.notes[0]
    assert [item.path for item in found.skipped] == ["labels.csv, line 8", "labels.csv, line 9"]


def test_metadata_without_labels_leaves_them_to_the_folders_and_reports_what_it_omits(tmp_path):
    paths = [f"{label}/{number}.png" for label in ("cat", "dog") for number in range(3)]
    root = write_files(tmp_path / "data", paths)
    (root / "metadata.csv").write_text(
        "file_name,photographer\n" + "".join(f"{path},p{path[4]}\n" for path in paths[1:])
    )
    found = kiteray.inspect(root, group_column="photographer")
    assert (found.classes, found.groups) == ({"cat": 2, "dog": 3}, 3)
    assert [(item.path, item.reason) for item in found.skipped] == [("cat/0.png", "no label")]


def test_each_shard_has_its_own_class_names(tmp_path):
    for shard, names in enumerate([["cat", "dog"], ["dog", "ship"]]):
        metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
        images = [distinct_png(4 * shard + row) for row in range(4)]
        pq.write_table(
            pa.table({"image": images, "label": [0, 0, 1, 1]}, metadata=metadata), tmp_path / f"{shard}.parquet"
        )
    assert kiteray.inspect(tmp_path).classes == {"cat": 2, "dog": 4, "ship": 2}


def test_a_few_repeated_numbers_stay_classes_unless_told(manifest):
    path = manifest(column(["1.1", "1.10"] * 3))
    assert labels_of(path) == ("classes", ["1.1", "1.10"] * 3)
    assert labels_of(path, task="regression")[1] == [(1.1,)] * 6


def test_every_spelling_of_a_multi_label_target(manifest):
    sets = [("a",), ("a", "b"), ("b",), (), ("a",), ("b",)]
    as_lists = "".join(
        json.dumps({"path": path, "labels": names}) + "\n" for (path, _), names in zip(ROWS, sets, strict=True)
    )
    as_flags = column([f"{int('a' in names)};{'b' in names}" for names in sets], "a;b")
    assert labels_of(manifest(as_lists, "labels.jsonl")) == ("multi-label", sets)
    assert labels_of(manifest(column(map(list, sets)))) == ("multi-label", sets)
    assert labels_of(manifest(as_flags), label_column=["a", "b"]) == ("multi-label", sets)
    assert labels_of(manifest(column(map("|".join, sets))), task="multi-label") == ("multi-label", sets)


def test_a_hugging_face_image_folder(tmp_path):
    for split in ("train", "test"):
        write_files(tmp_path / "data" / split, [path for path, _ in ROWS])
        (tmp_path / "data" / split / "metadata.csv").write_text(CLEAN.replace("path", "file_name"), encoding="utf-8")
    found = kiteray.inspect(tmp_path / "data")
    assert (found.classes, found.splits) == (CLASSES, {"train": 6, "test": 6})


def test_hugging_face_shards_with_class_names_and_no_file_names(tmp_path):
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["NA", "Vögel"]}}
    (tmp_path / "set/data").mkdir(parents=True)
    shards = {"train-00000-of-00002": [0, 1, 1], "train-00001-of-00002": [0, 1, 1], "test-00000-of-00001": [-1] * 3}
    for shard, (name, labels) in enumerate(shards.items()):
        images = [{"bytes": distinct_png(3 * shard + row), "path": None} for row in range(3)]
        table = pa.table(
            {"image": images, "label": labels}, metadata={"huggingface": json.dumps({"info": {"features": features}})}
        )
        pq.write_table(table, tmp_path / f"set/data/{name}.parquet", row_group_size=2)
    found = kiteray.inspect(tmp_path / "set")
    assert (found.classes, found.splits, found.duplicates) == ({"NA": 2, "Vögel": 4}, {"train": 6, "test": 3}, [])


def test_parquet_of_paths_and_damaged_parquet(manifest, tmp_path):
    pq.write_table(pa.table({"path": [path for path, _ in ROWS], "label": LABELS}), tmp_path / "paths.parquet")
    assert kiteray.inspect(tmp_path / "paths.parquet").classes == CLASSES
    with pytest.raises(kiteray.InputError, match="damaged, or not Parquet"):
        kiteray.inspect(manifest(CLEAN, "text.parquet"))


@pytest.mark.parametrize(
    ("cell", "meant"), [("train.", "train"), ("trian", "train"), ("tset", "test"), ("extra", None)]
)
def test_a_mistyped_split_is_warned_of(shapes, tmp_path, cell, meant):
    first, *rest = rows_of(shapes)
    rows = [f"{shapes / first[0]},{first[1]},{cell}", *(f"{shapes / path},{label},train" for path, label in rest)]
    (tmp_path / "all.csv").write_text("\n".join(["path,label,split", *rows]))
    found = kiteray.inspect(tmp_path / "all.csv")
    expected = [f"{shapes / first[0]} is left out for the split {cell!r}; did you mean {meant}?"] if meant else []
    assert found.images == 35 and [text for text in found.warnings if "left out" in text] == expected
